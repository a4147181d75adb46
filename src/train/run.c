#include "train/run.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/common.h"
#include "base/files.h"
#include "data/listing.h"
#include "stepc/weights.h"

#define CONFIG "config.json"
#define LAST "model.safetensors"
#define BEST "best.safetensors"
#define EMA "ema.safetensors"
#define METRICS "metrics.jsonl"
#define GRAPH STEPC_RUN_GRAPH
#define STAGED(name) "." name ".new"
#define PREPROCESSING_KEY "stepc_preprocessing"

/* The config is the first to go and the last to come, so it never describes another's weights. */
static const char *const run_files[] = {CONFIG, BEST, EMA, METRICS, LAST, GRAPH};

struct stepc_run {
    const char *folder;
    const stepc_config *config;
    json_t *flags;
    char *preprocessing; /* As JSON. */
    stepc_text metrics;
    int descriptor; /* Of the folder. Holds the lock. */
    bool is_new_folder, started;
};

typedef struct {
    char text[PATH_MAX + NAME_MAX];
} file_path;

/* A path too long for the buffer is also too long for the system, which then says so. */
static file_path path_in(const char *folder, const char *name)
{
    file_path path;
    snprintf(path.text, sizeof path.text, "%s%s%s", folder, *stepc_base_name(folder) ? "/" : "",
             name);
    return path;
}

static bool has_file(const char *folder, const char *name)
{
    return access(path_in(folder, name).text, F_OK) == 0;
}

static bool holds_run(const char *folder)
{
    for (size_t i = 0; i < STEPC_COUNT(run_files); i++)
        if (has_file(folder, run_files[i]))
            return true;
    return false;
}

bool stepc_is_run(const char *folder)
{
    return stepc_config_is_ours(path_in(folder, CONFIG).text);
}

stepc_status stepc_run_read(const char *folder, const char *which, stepc_config *config,
                            char **weights_path, stepc_error *err)
{
    if (stepc_is_file(folder))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s is a file, not a run; give the run's folder, and choose its weights "
                          "with --weights best|last|ema",
                          folder);
    if (!stepc_is_folder(folder))
        return stepc_fail(err, STEPC_ERR_INPUT, "%s is not a run: there is no such folder", folder);
    if (!has_file(folder, CONFIG) && errno == ENOENT)
        return stepc_fail(err, STEPC_ERR_INPUT, "%s is not a run: it has no " CONFIG, folder);
    STEPC_TRY(
        stepc_config_read(path_in(folder, CONFIG).text, path_in(folder, GRAPH).text, config, err));
    bool has_best = has_file(folder, BEST);
    bool best = which ? strcmp(which, "best") == 0 : has_best;
    if (best && !has_best)
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s has no " BEST ", which only validation chooses; use --weights last",
                          folder);
    bool averaged = stepc_is_word(which, "ema");
    if (averaged && !has_file(folder, EMA))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s has no " EMA ", which only training with --model-ema saves", folder);
    *weights_path = strdup(path_in(folder, averaged ? EMA : best ? BEST : LAST).text);
    return *weights_path ? STEPC_OK : stepc_fail(err, STEPC_ERR_MEMORY, "out of memory");
}

stepc_status stepc_read_weights_preprocessing(const char *path, stepc_preprocessing *preprocessing,
                                              bool *found, stepc_error *err)
{
    stepc_weights_file *file;
    STEPC_TRY(stepc_weights_open(path, &file, err));
    const char *text = stepc_weights_metadata(file, PREPROCESSING_KEY);
    *found = text != NULL;
    json_t *json = text ? json_loads(text, 0, NULL) : NULL;
    stepc_weights_close(file);
    stepc_error cause;
    bool valid = !*found || stepc_preprocessing_from_json(json, preprocessing, &cause) == STEPC_OK;
    json_decref(json);
    return valid ? STEPC_OK : stepc_fail(err, STEPC_ERR_INPUT, "%s: %s", path, cause.message);
}

static bool has_foreign_weights(const char *folder, const char *name)
{
    stepc_weights_file *file;
    if (stepc_weights_open(path_in(folder, name).text, &file, NULL) != STEPC_OK)
        return has_file(folder, name);
    bool foreign = !stepc_weights_metadata(file, PREPROCESSING_KEY);
    stepc_weights_close(file);
    return foreign;
}

/* A run's copy has no weights, so one with them is the user's own. */
static bool has_foreign_graph(const char *folder)
{
    stepc_graph_file *file;
    if (stepc_graph_file_open(path_in(folder, GRAPH).text, &file, NULL) != STEPC_OK)
        return has_file(folder, GRAPH);
    bool foreign = stepc_graph_file_describe(file)->has_weights;
    stepc_graph_file_close(file);
    return foreign;
}

/* Other tools use the same file names. NULL if a save would replace only what stepc wrote. */
static const char *foreign_file(const char *folder)
{
    if (has_file(folder, CONFIG) && !stepc_is_run(folder))
        return CONFIG;
    if (has_foreign_weights(folder, LAST))
        return LAST;
    if (has_foreign_weights(folder, BEST))
        return BEST;
    if (has_foreign_weights(folder, EMA))
        return EMA;
    if (has_foreign_graph(folder))
        return GRAPH;
    /* The log bears no mark, so only the files beside it can vouch for it. */
    bool vouched = has_file(folder, CONFIG) || has_file(folder, LAST) || has_file(folder, BEST);
    return has_file(folder, METRICS) && !vouched ? METRICS : NULL;
}

stepc_status stepc_run_check_free(const char *folder, bool overwrite, stepc_error *err)
{
    if (stepc_is_file(folder))
        return stepc_fail(err, STEPC_ERR_INPUT, "--out %s is a file, not a folder", folder);
    const char *foreign = foreign_file(folder);
    if (foreign)
        return stepc_fail(
            err, STEPC_ERR_INPUT,
            "%s is not recognised as part of a stepc run, so stepc will not replace it; "
            "choose another --out",
            path_in(folder, foreign).text);
    if (!overwrite && holds_run(folder))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "%s already holds a run; choose another --out, or add --overwrite",
                          folder);
    return STEPC_OK;
}

static stepc_status cannot_write(const stepc_run *run, stepc_error *err)
{
    return stepc_fail(err, STEPC_ERR_IO, "cannot write in %s: %s", run->folder, strerror(errno));
}

static stepc_status claim_folder(stepc_run *run, bool overwrite, stepc_error *err)
{
    bool is_new = !stepc_is_folder(run->folder);
    STEPC_TRY(stepc_make_folders(run->folder, 0777, err));
    run->descriptor = open(run->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (run->descriptor < 0 || access(run->folder, W_OK) != 0)
        return cannot_write(run, err);
    /* Some network file systems have no locks, which is no reason not to train. */
    if (flock(run->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return stepc_fail(err, STEPC_ERR_INPUT, "another stepc is training into %s", run->folder);
    run->is_new_folder = is_new;
    return stepc_run_check_free(run->folder, overwrite, err);
}

stepc_status stepc_run_open(const char *folder, bool overwrite, const stepc_config *config,
                            json_t *flags, stepc_run **run, stepc_error *err)
{
    json_t *json = stepc_preprocessing_to_json(&config->preprocessing);
    char *preprocessing = json_dumps(json, STEPC_JSON_DIGITS);
    json_decref(json);
    *run = preprocessing && flags ? malloc(sizeof **run) : NULL;
    if (!*run) {
        free(preprocessing);
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory starting the run");
    }
    **run = (stepc_run){folder, config, flags, preprocessing, .descriptor = -1};
    return claim_folder(*run, overwrite, err);
}

void stepc_run_close(stepc_run *run)
{
    if (!run)
        return;
    if (run->is_new_folder && !run->started)
        rmdir(run->folder);
    if (run->descriptor >= 0)
        close(run->descriptor);
    stepc_text_free(&run->metrics);
    free(run->preprocessing);
    free(run);
}

bool stepc_run_holds_earlier(const stepc_run *run)
{
    return !run->started && holds_run(run->folder);
}

static stepc_status save_weights(const stepc_run *run, const stepc_state *state, const char *name,
                                 stepc_error *err)
{
    stepc_metadata metadata = {PREPROCESSING_KEY, run->preprocessing};
    stepc_save_options options = {.metadata = &metadata, .metadata_count = 1};
    const stepc_graph_description *graph = run->config->graph.description;
    if (graph) {
        options.aliases = graph->aliases;
        options.alias_count = graph->alias_count;
    }
    return stepc_weights_save(state, path_in(run->folder, name).text, &options, err);
}

/* An earlier run goes only once the new one is safely on the disk under other names. */
static stepc_status take_over(stepc_run *run, const stepc_state *state, stepc_error *err)
{
    STEPC_TRY(save_weights(run, state, STAGED(LAST), err));
    const stepc_graph_file *graph = run->config->graph.file;
    if (graph)
        STEPC_TRY(stepc_graph_file_save(graph, state, path_in(run->folder, STAGED(GRAPH)).text,
                                        false, err));
    STEPC_TRY(stepc_config_write(run->config, run->flags, path_in(run->folder, STAGED(CONFIG)).text,
                                 err));
    int folder = run->descriptor;
    for (size_t i = 0; i < STEPC_COUNT(run_files); i++)
        if (unlinkat(folder, run_files[i], 0) != 0 && errno != ENOENT)
            return cannot_write(run, err);
    if (renameat(folder, STAGED(LAST), folder, LAST) != 0 ||
        (graph && renameat(folder, STAGED(GRAPH), folder, GRAPH) != 0) ||
        renameat(folder, STAGED(CONFIG), folder, CONFIG) != 0)
        return cannot_write(run, err);
    run->started = true;
    return STEPC_OK;
}

static stepc_status save_last(stepc_run *run, const stepc_state *state, stepc_error *err)
{
    if (run->started)
        return save_weights(run, state, LAST, err);
    stepc_status status = take_over(run, state, err);
    unlinkat(run->descriptor, STAGED(LAST), 0);
    unlinkat(run->descriptor, STAGED(GRAPH), 0);
    unlinkat(run->descriptor, STAGED(CONFIG), 0);
    return status;
}

stepc_status stepc_run_add_metrics(stepc_run *run, const json_t *metrics, stepc_error *err)
{
    char *line = json_dumps(metrics, STEPC_JSON_DIGITS);
    if (line)
        stepc_text_add(&run->metrics, "%s\n", line);
    bool failed = !line || run->metrics.failed;
    free(line);
    return failed ? stepc_fail(err, STEPC_ERR_MEMORY, "out of memory writing " METRICS) : STEPC_OK;
}

stepc_status stepc_run_save(stepc_run *run, const stepc_state *state, const stepc_state *averages,
                            bool is_best, const json_t *metrics, stepc_error *err)
{
    STEPC_TRY(save_last(run, state, err));
    if (is_best)
        STEPC_TRY(save_weights(run, state, BEST, err));
    if (averages)
        STEPC_TRY(save_weights(run, averages, EMA, err));
    STEPC_TRY(stepc_run_add_metrics(run, metrics, err));
    return stepc_write_file(path_in(run->folder, METRICS).text, run->metrics.data,
                            run->metrics.length, err);
}
