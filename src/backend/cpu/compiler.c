/* The compiler reads from and prints to files in memory. They leave nothing behind when the process
 * is killed, and unlike a pipe they cannot be held open by a child that the host forks meanwhile.
 */
#include "backend/cpu/compiler.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/common.h"

enum {
    QUOTED_BYTES = 1200,
    QUOTED_LINES = 8,
};

/* The first lines that the compiler printed. */
typedef struct {
    char text[QUOTED_BYTES + 1];
} quote;

static const char *command(void)
{
    const char *named = getenv("CC");
    return named && named[strspn(named, " \t\r\n\v\f")] ? named : "cc";
}

static stepc_status out_of_memory(stepc_error *err)
{
    return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory while starting the C compiler");
}

static stepc_status cannot_start(int cause, stepc_error *err)
{
    if (cause == ENOENT || cause == ENOTDIR)
        return stepc_fail(err, STEPC_ERR_COMPILER,
                          "the C compiler '%s' was not found; install GCC or Clang (on Debian and "
                          "Ubuntu: apt install build-essential), or name one in $CC",
                          command());
    if (cause == EACCES || cause == ENOEXEC)
        return stepc_fail(err, STEPC_ERR_COMPILER,
                          "the C compiler '%s' cannot be run: %s; name GCC or Clang in $CC",
                          command(), strerror(cause));
    return stepc_fail(err, STEPC_ERR_COMPILER, "cannot start the C compiler '%s': %s", command(),
                      strerror(cause));
}

static stepc_status compiler_failed(const char *how, const quote *printed, stepc_error *err)
{
    return stepc_fail(
        err, STEPC_ERR_COMPILER,
        "the C compiler '%s' %s; repair it, or name a working GCC or Clang in $CC%s%s", command(),
        how, *printed->text ? ". It printed:\n" : "", printed->text);
}

/* Splits in place at white space outside quotes, and returns the number of words. The path of a
 * file is one word, whatever it holds. */
static size_t split_words(char *line, const char **words)
{
    struct stat info;
    if (strchr(line, '/') && stat(line, &info) == 0) {
        words[0] = line;
        return 1;
    }
    size_t count = 0;
    for (char *from = line; *from;) {
        if (isspace((unsigned char)*from)) {
            from++;
            continue;
        }
        char *to = from;
        words[count++] = to;
        for (char open = '\0'; *from && (open || !isspace((unsigned char)*from)); from++) {
            if (*from == open)
                open = '\0';
            else if (!open && (*from == '"' || *from == '\''))
                open = *from;
            else
                *to++ = *from;
        }
        from += *from != '\0';
        *to = '\0';
    }
    return count;
}

/* Returns a descriptor whose position is 0, or -1 and errno. */
static int memory_file(const char *content)
{
    int descriptor = memfd_create("stepc", MFD_CLOEXEC);
    for (size_t done = 0, size = strlen(content); descriptor >= 0 && done < size;) {
        ssize_t written = pwrite(descriptor, content + done, size - done, (off_t)done);
        if (written < 0) {
            int cause = errno;
            close(descriptor);
            errno = cause;
            return -1;
        }
        done += (size_t)written;
    }
    return descriptor;
}

/* A compiler waits for programs of its own, so it must not inherit an ignored SIGCHLD, nor the
 * signal mask of the calling thread. */
static int reset_signals(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(attributes, &signals);
    return posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

/* Returns 0 or the cause of the failure. */
static int spawn(const char **words, int input, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause != 0)
        return cause;
    const int streams[] = {input, output, output};
    for (int i = 0; cause == 0 && i < (int)STEPC_COUNT(streams); i++)
        cause = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    if (cause == 0)
        cause = posix_spawnattr_init(&attributes);
    if (cause == 0) {
        cause = reset_signals(&attributes);
        if (cause == 0)
            cause = posix_spawnp(child, words[0], &actions, &attributes, (char **)words, environ);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static void read_first_lines(int output, quote *printed)
{
    char *text = printed->text;
    ssize_t size = pread(output, text, QUOTED_BYTES + 1, 0), length = 0;
    for (int lines = 0; length < size && length < QUOTED_BYTES && lines < QUOTED_LINES; length++)
        lines += text[length] == '\n';
    while (length > 0 && length < size && (text[length] & 0xC0) == 0x80)
        length--; /* Never cut a character in two. */
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    text[length] = '\0';
}

/* A host that ignores SIGCHLD or reaps all children hides the exit status. That counts as success
 * here, and the compiler is judged by what it made. */
static stepc_status await(pid_t child, int output, quote *printed, stepc_error *err)
{
    int result = 0;
    while (waitpid(child, &result, 0) < 0 && errno == EINTR)
        continue;
    read_first_lines(output, printed);
    if (result == 0)
        return STEPC_OK;
    if (WIFSIGNALED(result))
        return stepc_fail(err, STEPC_ERR_COMPILER,
                          "the C compiler '%s' was ended by signal %d (%s)", command(),
                          WTERMSIG(result), strsignal(WTERMSIG(result)));
    char how[64];
    (void)snprintf(how, sizeof how, "failed with exit status %d", WEXITSTATUS(result));
    return compiler_failed(how, printed, err);
}

static stepc_status run_words(const char **words, const char *source, quote *printed,
                              stepc_error *err)
{
    int input = memory_file(source);
    int output = input < 0 ? -1 : memory_file("");
    pid_t child = 0;
    int cause = output < 0 ? errno : spawn(words, input, output, &child);
    stepc_status status =
        output < 0 || cause != 0 ? cannot_start(cause, err) : await(child, output, printed, err);
    if (input >= 0)
        close(input);
    if (output >= 0)
        close(output);
    return status;
}

static size_t list_length(const char *const *list)
{
    size_t length = 0;
    while (list[length])
        length++;
    return length;
}

/* Runs the command followed by both lists, with `source` as its standard input. */
static stepc_status run(const char *const *flags, const char *const *arguments, const char *source,
                        quote *printed, stepc_error *err)
{
    char *line = strdup(command());
    size_t capacity = line ? strlen(line) + list_length(flags) + list_length(arguments) + 1 : 1;
    const char **words = (const char **)calloc(capacity, sizeof *words);
    stepc_status status;
    if (line && words) {
        size_t count = split_words(line, words);
        assert(count > 0); /* The command is never blank. */
        while (*flags)
            words[count++] = *flags++;
        while (*arguments)
            words[count++] = *arguments++;
        status = run_words(words, source, printed, err);
    } else {
        status = out_of_memory(err);
    }
    free((void *)words);
    free(line);
    return status;
}

stepc_status stepc_compiler_describe(stepc_text *description, stepc_error *err)
{
    quote version;
    STEPC_TRY(run((const char *[]){NULL}, (const char *[]){"--version", NULL}, "", &version, err));
    stepc_text_add(description, "%s\n%s\n", command(), version.text);
    return description->failed ? out_of_memory(err) : STEPC_OK;
}

/* Linkers put the table of sections last, so a file that holds all of it was not cut short. */
static bool is_whole_library(const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    ElfW(Ehdr) header;
    struct stat info;
    bool whole =
        fread(&header, sizeof header, 1, file) == 1 && fstat(fileno(file), &info) == 0 &&
        memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
        header.e_shoff + (size_t)header.e_shnum * header.e_shentsize <= (size_t)info.st_size;
    (void)fclose(file);
    return whole;
}

stepc_status stepc_compiler_build(const char *source, const char *const *flags, const char *output,
                                  stepc_error *err)
{
    const char *arguments[] = {"-shared", "-fPIC", "-pipe", "-o",  output,
                               "-x",      "c",     "-",     "-lm", NULL};
    quote printed;
    STEPC_TRY(run(flags, arguments, source, &printed, err));
    return is_whole_library(output) ? STEPC_OK : compiler_failed("made no library", &printed, err);
}
