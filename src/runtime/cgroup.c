#include "runtime/cgroup.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/system_files.h"

/* The limit that the group in `folder` sets by itself, or INT64_MAX. */
typedef int64_t limit_reader(const char *folder);

typedef struct {
    const char *process;
    const char *controller; /* NULL for version 2, which has one hierarchy for all. */
    limit_reader *read;
} hierarchy;

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool lists(const char *list, const char *item)
{
    size_t length = strlen(item);
    for (const char *at = strstr(list, item); at; at = strstr(at + 1, item))
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

/* Lines read "id:controllers:group". */
static bool find_group(const hierarchy *tree, char group[PATH_MAX])
{
    FILE *file = stepc_system_open(tree->process, "cgroup");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(group, PATH_MAX, file)) {
        char *rest = group;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *name = strsep(&rest, "\n");
        found = name && (tree->controller ? lists(controllers, tree->controller) : !*controllers);
        if (found)
            memmove(group, name, strlen(name) + 1);
    }
    (void)fclose(file);
    return found;
}

/* The mount table writes spaces and backslashes as a backslash and three octal digits. */
static char *unescape(char *path)
{
    char *to = path;
    for (const char *from = path; *from; from++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to++ = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
            from += 3;
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
    return path;
}

/* A mount shows the groups from `root` down. */
static int64_t limit_under_mount(const hierarchy *tree, const char *group, const char *root,
                                 const char *mount)
{
    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] != '/' && group[hidden] != '\0'))
        return INT64_MAX;
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s", mount, group + hidden) >= (int)sizeof folder)
        return INT64_MAX;
    int64_t limit = tree->read(folder);
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        limit = least(limit, tree->read(folder));
    }
    return limit;
}

/* Lines read "id parent device root mount ... - type source options". */
static int64_t limit_of_mount_line(const hierarchy *tree, const char *group, char *line)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return INT64_MAX;
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    const char *options = strsep(&tail, "\n");
    if (!options || strcmp(type, tree->controller ? "cgroup" : "cgroup2") != 0 ||
        (tree->controller && !lists(options, tree->controller)))
        return INT64_MAX;
    for (int field = 0; field < 3; field++)
        strsep(&line, " ");
    char *root = strsep(&line, " "), *mount = strsep(&line, " ");
    return mount ? limit_under_mount(tree, group, unescape(root), unescape(mount)) : INT64_MAX;
}

static int64_t limit_of_hierarchy(const hierarchy *tree)
{
    char group[PATH_MAX], line[PATH_MAX];
    FILE *mounts = find_group(tree, group) ? stepc_system_open(tree->process, "mountinfo") : NULL;
    if (!mounts)
        return INT64_MAX;
    int64_t limit = INT64_MAX;
    while (fgets(line, sizeof line, mounts))
        limit = least(limit, limit_of_mount_line(tree, group, line));
    (void)fclose(mounts);
    return limit;
}

static int64_t cores_of_quota(int64_t quota, int64_t period)
{
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

static int64_t cores_v1(const char *folder)
{
    return cores_of_quota(stepc_system_number(folder, "cpu.cfs_quota_us", ""),
                          stepc_system_number(folder, "cpu.cfs_period_us", ""));
}

static int64_t cores_v2(const char *folder)
{
    char text[64], *rest;
    if (!stepc_system_text(folder, "cpu.max", "", text, sizeof text))
        return INT64_MAX;
    int64_t quota = strtoll(text, &rest, 10); /* "max" reads as 0. */
    return cores_of_quota(quota, strtoll(rest, NULL, 10));
}

int64_t stepc_cgroup_cores(const char *process)
{
    return least(limit_of_hierarchy(&(hierarchy){process, "cpu", cores_v1}),
                 limit_of_hierarchy(&(hierarchy){process, NULL, cores_v2}));
}

/* `cache_keys` names the lines of memory.stat that the kernel can reclaim, and ends with NULL. */
static int64_t memory_left(const char *folder, const char *limit_file, const char *usage_file,
                           const char *const *cache_keys)
{
    int64_t limit = stepc_system_number(folder, limit_file, "");
    /* Version 1 writes "no limit" as a number just below 2^63. */
    if (limit < 0 || limit > INT64_MAX / 2)
        return INT64_MAX;
    int64_t used = stepc_system_number(folder, usage_file, "");
    for (; *cache_keys && used > 0; cache_keys++) {
        int64_t cached = stepc_system_number(folder, "memory.stat", *cache_keys);
        used -= cached > 0 ? cached : 0;
    }
    return used > 0 ? limit - least(used, limit) : limit;
}

static int64_t memory_v1(const char *folder)
{
    static const char *const keys[] = {"total_inactive_file ", "total_active_file ", NULL};
    return memory_left(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", keys);
}

static int64_t memory_v2(const char *folder)
{
    static const char *const keys[] = {"inactive_file ", "active_file ", "slab_reclaimable ", NULL};
    return memory_left(folder, "memory.max", "memory.current", keys);
}

int64_t stepc_cgroup_available_memory(const char *process)
{
    return least(limit_of_hierarchy(&(hierarchy){process, "memory", memory_v1}),
                 limit_of_hierarchy(&(hierarchy){process, NULL, memory_v2}));
}
