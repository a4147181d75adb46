/* Reads --group 'GLOB:key=value,...'. Its keys are the flags that fill stepc_settings.update. */
#include <string.h>

#include "base/common.h"
#include "cli/flags.h"
#include "train/suggestion.h"

#define EXAMPLE "as in --group 'fc.*:opt=sgd,lr=0.1,sched=none'"

/* Cuts the blanks off both ends. */
static char *trimmed(char *text)
{
    text += strspn(text, " \t");
    for (char *end = text + strlen(text); end > text && strchr(" \t", end[-1]); end--)
        end[-1] = '\0';
    return text;
}

static bool is_key(const stepc_flag *flag)
{
    size_t first = offsetof(stepc_settings, update);
    return flag->offset >= first && flag->offset < first + sizeof(stepc_update_settings);
}

static stepc_status find_key(char *key, const stepc_flag **found, stepc_error *err)
{
    for (char *underscore = key; (underscore = strchr(underscore, '_'));)
        *underscore = '-';
    stepc_suggestion suggestion = {.typed = key};
    char keys[256] = "";
    bool is_other_flag = false;
    for (const stepc_flag *flag = stepc_flags; flag->name; flag++) {
        const char *name = flag->name + strlen("--");
        *found = flag;
        if (!is_key(flag)) {
            is_other_flag |= strcmp(name, key) == 0;
            continue;
        }
        if (strcmp(name, key) == 0)
            return STEPC_OK;
        stepc_suggestion_offer(&suggestion, name);
        snprintf(keys + strlen(keys), sizeof keys - strlen(keys), "%s%s", *keys ? ", " : "", name);
    }
    if (is_other_flag)
        return stepc_fail(err, STEPC_ERR_INPUT, "--%s cannot differ by group; the keys are %s", key,
                          keys);
    return stepc_fail(err, STEPC_ERR_INPUT, "unknown key '%s'%s; the keys are %s", key,
                      suggestion.text, keys);
}

static stepc_status store_values(const stepc_flag *flag, char *values, stepc_settings *group,
                                 stepc_error *err)
{
    if (!*values)
        return stepc_fail(err, STEPC_ERR_INPUT, "%s has no value", flag->name + strlen("--"));
    if (flag->kind != STEPC_FLAG_NUMBERS)
        return stepc_store_flag(flag, values, group, err);
    char *rest;
    for (char *value = strtok_r(values, " ", &rest); value; value = strtok_r(NULL, " ", &rest))
        STEPC_TRY(stepc_store_flag(flag, value, group, err));
    return STEPC_OK;
}

static stepc_status parse_items(char *items, stepc_settings *group, stepc_error *err)
{
    const stepc_flag *flag = NULL, *seen[sizeof(stepc_update_settings)] = {0};
    char *rest;
    for (char *item = strtok_r(items, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        char *equals = strchr(item, '=');
        /* A list of numbers may go on after a comma. */
        if (!equals && !(flag && flag->kind == STEPC_FLAG_NUMBERS))
            return stepc_fail(err, STEPC_ERR_INPUT, "'%s' is not key=value, " EXAMPLE, item);
        if (equals) {
            *equals = '\0';
            STEPC_TRY(find_key(trimmed(item), &flag, err));
            const stepc_flag **slot = &seen[flag->offset - offsetof(stepc_settings, update)];
            if (*slot)
                return stepc_fail(err, STEPC_ERR_INPUT, "%s is given twice", trimmed(item));
            *slot = flag;
        }
        STEPC_TRY(store_values(flag, trimmed(equals ? equals + 1 : item), group, err));
    }
    return STEPC_OK;
}

/* Cuts `text` into the pieces that `update` borrows. */
static stepc_status parse_group(char *text, stepc_update_settings *update, stepc_error *err)
{
    /* A name may have colons of its own. */
    char *colon = memrchr(text, ':', strcspn(text, "="));
    if (!colon || !strchr(colon, '='))
        return stepc_fail(err, STEPC_ERR_INPUT,
                          "give a pattern of names, a colon and settings, " EXAMPLE);
    *colon = '\0';
    stepc_settings group;
    STEPC_TRY(stepc_store_defaults(&group, err));
    STEPC_TRY(parse_items(colon + 1, &group, err));
    *update = group.update;
    update->pattern = trimmed(text);
    if (!*update->pattern)
        return stepc_fail(err, STEPC_ERR_INPUT, "the pattern before the colon is empty");
    return STEPC_OK;
}

stepc_status stepc_parse_groups(stepc_settings *settings, stepc_error *err)
{
    const stepc_names *typed = &settings->group_flags;
    settings->groups =
        STEPC_NEW(&settings->region, stepc_update_settings, (size_t)typed->count + 1);
    for (int64_t i = 0; i < typed->count; i++) {
        char *copy = (char *)stepc_region_string(&settings->region, typed->items[i]);
        if (!settings->groups || !copy)
            return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory reading --group");
        stepc_error cause;
        stepc_status status = parse_group(copy, &settings->groups[i], &cause);
        if (status != STEPC_OK)
            return stepc_fail(err, status, "--group '%s': %s", typed->items[i], cause.message);
    }
    return STEPC_OK;
}
