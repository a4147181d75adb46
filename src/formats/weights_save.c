/* Writes a state as a safetensors file. */
#include <stdlib.h>
#include <string.h>

#include "base/common.h"
#include "base/files.h"
#include "formats/safetensors.h"

enum {
    ALIGNMENT = 8
};

/* The variables of a file, in the order of their bytes. */
typedef struct {
    const stepc_tensor **tensors;
    size_t count;
} contents;

static stepc_status no_memory(const char *path, stepc_error *err)
{
    return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory saving %s", path);
}

/* Wide elements go first, which aligns every tensor for readers that map the file. */
static stepc_status order_tensors(const stepc_tensor_list *tensors, const char *path,
                                  contents *ordered, stepc_error *err)
{
    ordered->tensors = calloc(tensors->count + 1, sizeof(const stepc_tensor *));
    if (!ordered->tensors)
        return no_memory(path, err);
    for (size_t size = ALIGNMENT; size > 0; size /= 2)
        for (size_t i = 0; i < tensors->count; i++)
            if (stepc_dtype_size(tensors->at[i].dtype) == size)
                ordered->tensors[ordered->count++] = &tensors->at[i];
    return STEPC_OK;
}

/* Takes over `value`. Jansson does not tell bad UTF-8 from a lack of memory, which is far rarer. */
static stepc_status add_unique(json_t *object, const char *what, const char *key, json_t *value,
                               const char *path, stepc_error *err)
{
    if (json_object_get(object, key)) {
        json_decref(value);
        return stepc_fail(err, STEPC_ERR_INPUT, "cannot save %s: %s '%s' is reserved or repeated",
                          path, what, key);
    }
    if (json_object_set_new(object, key, value) != 0)
        return stepc_fail(err, STEPC_ERR_INPUT, "cannot save %s: %s '%s' is not UTF-8 text", path,
                          what, key ? key : "");
    return STEPC_OK;
}

static json_t *describe(const stepc_tensor *tensor, json_int_t begin, json_int_t end)
{
    json_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++)
        if (json_array_append_new(shape, json_integer(tensor->sizes[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", stepc_stored_type_of(tensor->dtype)->name,
                     "shape", shape, "data_offsets", begin, end);
}

static size_t bytes_of(const stepc_tensor *tensor)
{
    return (size_t)tensor->count * stepc_dtype_size(tensor->dtype);
}

static stepc_status fill_header(json_t *header, contents selected, stepc_save_options options,
                                const char *path, stepc_error *err)
{
    json_t *metadata = json_pack("{s:s, s:o}", "format", "pt", STEPC_FORMAT_KEY,
                                 json_sprintf("%d", STEPC_WEIGHTS_FORMAT));
    if (json_object_set_new(header, STEPC_METADATA_KEY, metadata) != 0)
        return no_memory(path, err);
    for (size_t i = 0; i < options.metadata_count; i++)
        STEPC_TRY(add_unique(metadata, "metadata", options.metadata[i].key,
                             json_string(options.metadata[i].value), path, err));

    json_int_t begin = 0;
    for (size_t i = 0; i < selected.count; i++) {
        const stepc_tensor *tensor = selected.tensors[i];
        json_int_t end = begin + (json_int_t)bytes_of(tensor);
        json_t *entry = describe(tensor, begin, end);
        if (!entry)
            return no_memory(path, err);
        STEPC_TRY(add_unique(header, "the name", tensor->name, entry, path, err));
        begin = end;
    }
    return STEPC_OK;
}

static void write_tensor(FILE *stream, const stepc_tensor *tensor)
{
    if (stepc_tensor_is_row_major(tensor)) {
        fwrite(tensor->data, 1, bytes_of(tensor), stream);
        return;
    }
    for (int64_t i = 0; i < tensor->count; i++)
        fwrite(stepc_tensor_element(tensor, i), stepc_dtype_size(tensor->dtype), 1, stream);
}

static stepc_status write_file(const json_t *header, contents selected, const char *path,
                               stepc_error *err)
{
    char *text = json_dumps(header, JSON_COMPACT);
    if (!text)
        return no_memory(path, err);
    stepc_atomic_file file;
    stepc_status status =
        strlen(text) <= STEPC_MAX_HEADER_BYTES
            ? stepc_atomic_open(&file, path, err)
            : stepc_fail(err, STEPC_ERR_INPUT, "cannot save %s: its header would pass %d bytes",
                         path, STEPC_MAX_HEADER_BYTES);
    if (status == STEPC_OK) {
        size_t padding = (ALIGNMENT - strlen(text) % ALIGNMENT) % ALIGNMENT;
        uint64_t length = strlen(text) + padding;
        fwrite(&length, sizeof length, 1, file.stream);
        fprintf(file.stream, "%s%*s", text, (int)padding, "");
        for (size_t i = 0; i < selected.count; i++)
            write_tensor(file.stream, selected.tensors[i]);
        status = stepc_atomic_commit(&file, err);
    }
    free(text);
    return status;
}

stepc_status stepc_write_tensors(const stepc_tensor_list *tensors, stepc_save_options options,
                                 const char *path, stepc_error *err)
{
    if (tensors->failed)
        return no_memory(path, err);
    contents ordered = {0};
    STEPC_TRY(order_tensors(tensors, path, &ordered, err));
    json_t *header = json_object();
    stepc_status status = fill_header(header, ordered, options, path, err);
    if (status == STEPC_OK)
        status = write_file(header, ordered, path, err);
    json_decref(header);
    free(ordered.tensors);
    return status;
}

static stepc_status select_tensors(const stepc_state *state, stepc_save_options options,
                                   const char *path, stepc_tensor_list *selected, stepc_error *err)
{
    unsigned roles = options.roles ? options.roles : STEPC_ROLES_MODEL;
    for (size_t i = 0; i < stepc_state_count(state); i++)
        if (stepc_state_at(state, i)->role & roles)
            STEPC_APPEND(selected, *stepc_state_at(state, i));
    for (size_t i = 0; i < options.alias_count; i++) {
        const stepc_tensor *variable =
            options.aliases ? stepc_state_find(state, options.aliases[i].variable) : NULL;
        if (!variable)
            return stepc_fail(err, STEPC_ERR_INPUT, "cannot save %s: alias %zu names no variable",
                              path, i);
        stepc_tensor copy = *variable;
        copy.name = options.aliases[i].name;
        if (copy.role & roles)
            STEPC_APPEND(selected, copy);
    }
    return STEPC_OK;
}

stepc_status stepc_weights_save(const stepc_state *state, const char *path,
                                const stepc_save_options *options, stepc_error *err)
{
    stepc_save_options given = options ? *options : (stepc_save_options){0};
    if (!path)
        return stepc_fail(err, STEPC_ERR_INPUT, "saving weights needs a path");
    if (given.metadata_count > 0 && !given.metadata)
        return stepc_fail(err, STEPC_ERR_INPUT, "cannot save %s: the metadata is NULL", path);
    if (!state)
        return no_memory(path, err);
    if (stepc_state_count(state) == 0)
        return stepc_fail(
            err, STEPC_ERR_INPUT,
            "cannot save %s: the state has no variables; call stepc_state_declare first", path);

    stepc_tensor_list selected = {0};
    stepc_status status = select_tensors(state, given, path, &selected, err);
    if (status == STEPC_OK)
        status = stepc_write_tensors(&selected, given, path, err);
    free(selected.at);
    return status;
}
