/* The table of built-in models. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "models/families.h"

typedef struct {
    stepc_model_info info;
    stepc_family *build;
    stepc_architecture architecture;
} model;

#define RESNET(name, features) {name, "conv1", "fc", features}, stepc_resnet
#define CONVNEXT(name, features) {name, "stem.0", "head.fc", features}, stepc_convnext
#define NFNET(name, stem, features) {name, stem, "head.fc", features}, stepc_nfnet
#define NFNET_F(name) NFNET(name, "stem.conv1", 3072)

static const model models[] = {
    {RESNET("resnet8", 64), {.depths = {1, 1, 1}, .width = 16, .small_stem = true}},
    {RESNET("resnet18", 512), {.depths = {2, 2, 2, 2}, .width = 64}},
    {RESNET("resnet34", 512), {.depths = {3, 4, 6, 3}, .width = 64}},
    {RESNET("resnet50", 2048), {.depths = {3, 4, 6, 3}, .width = 64, .bottleneck = true}},
    {RESNET("resnet101", 2048), {.depths = {3, 4, 23, 3}, .width = 64, .bottleneck = true}},
    {RESNET("resnet152", 2048), {.depths = {3, 8, 36, 3}, .width = 64, .bottleneck = true}},
    {CONVNEXT("convnext_atto", 320), {.depths = {2, 2, 6, 2}, .width = 40, .conv_mlp = true}},
    {CONVNEXT("convnext_tiny", 768), {.depths = {3, 3, 9, 3}, .width = 96}},
    {CONVNEXT("convnext_small", 768), {.depths = {3, 3, 27, 3}, .width = 96}},
    {CONVNEXT("convnext_base", 1024), {.depths = {3, 3, 27, 3}, .width = 128}},
    {CONVNEXT("convnext_large", 1536), {.depths = {3, 3, 27, 3}, .width = 192}},
    {CONVNEXT("convnext_xlarge", 2048), {.depths = {3, 3, 27, 3}, .width = 256}},
    {NFNET("nf_resnet50", "stem.conv", 2048), {.depths = {3, 4, 6, 3}}},
    {NFNET_F("dm_nfnet_f0"), {.depths = {1, 2, 6, 3}, .is_f_series = true}},
    {NFNET_F("dm_nfnet_f1"), {.depths = {2, 4, 12, 6}, .is_f_series = true}},
    {NFNET_F("dm_nfnet_f2"), {.depths = {3, 6, 18, 9}, .is_f_series = true}},
    {NFNET_F("dm_nfnet_f3"), {.depths = {4, 8, 24, 12}, .is_f_series = true}},
};

size_t stepc_model_count(void)
{
    return sizeof models / sizeof models[0];
}

const stepc_model_info *stepc_model_at(size_t index)
{
    return index < stepc_model_count() ? &models[index].info : NULL;
}

static void append(stepc_error *err, const char *separator, const char *text)
{
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, "%s%s", separator, text);
}

static const model *find(const char *name, stepc_error *err)
{
    name = name ? name : "";
    for (size_t i = 0; i < stepc_model_count(); i++)
        if (strcmp(name, models[i].info.name) == 0)
            return &models[i];
    if (err) {
        *err = (stepc_error){STEPC_ERR_INPUT, "unknown model"};
        /* Cutting an overlong name could split a character, and would crowd out the list. */
        append(err, " '", strlen(name) < sizeof err->message / 2 ? name : "...");
        for (size_t i = 0; i < stepc_model_count(); i++)
            append(err, i == 0 ? "'; the built-in ones are " : ", ", models[i].info.name);
    }
    return NULL;
}

const stepc_model_info *stepc_model_find(const char *name, stepc_error *err)
{
    const model *found = find(name, err);
    return found ? &found->info : NULL;
}

static void check_rate(stepc_graph *g, const char *what, double rate)
{
    if (!(rate >= 0 && rate <= 1))
        stepc_graph_fail(g, STEPC_ERR_INPUT, "the %s rate must be from 0 to 1, not %g", what, rate);
}

stepc_value *stepc_model(stepc_graph *g, const char *name, stepc_value *images,
                         stepc_model_options options)
{
    stepc_error err;
    const model *found = find(name, &err);
    if (!found)
        return stepc_graph_fail(g, err.status, "%s", err.message);
    int rank = stepc_shape_of(images).rank;
    if (rank != 4)
        return stepc_graph_fail(g, STEPC_ERR_SHAPE,
                                "%s needs images [B, C, H, W], not an input of %d axes", name,
                                rank);
    if (options.classes < 0)
        return stepc_graph_fail(g, STEPC_ERR_INPUT, "%s cannot have %" PRId64 " classes", name,
                                options.classes);
    check_rate(g, "dropout", options.drop);
    check_rate(g, "drop path", options.drop_path);
    if (!options.training)
        options.drop = options.drop_path = 0;
    return found->build(g, images, &found->architecture, &options);
}
