#include "train/averages.h"

#include <string.h>

#include "base/common.h"

#define PREFIX "ema."

/* The model's variable that `tensor` is the average of, or NULL. */
static const stepc_tensor *averaged_by(const stepc_classifier *classifier, const stepc_state *model,
                                       const stepc_tensor *tensor)
{
    /* Averages start from the first update. */
    if (stepc_step_report(classifier->training)->updates == 0 ||
        strncmp(tensor->name, PREFIX, strlen(PREFIX)) != 0)
        return NULL;
    return stepc_state_find(model, tensor->name + strlen(PREFIX));
}

stepc_status stepc_view_model(const stepc_classifier *classifier, bool averaged, stepc_state **view,
                              stepc_error *err)
{
    const stepc_state *state = classifier->state;
    *view = stepc_state_create(0);
    if (!*view)
        return stepc_fail(err, STEPC_ERR_MEMORY, "out of memory saving the weights");
    for (size_t i = 0; i < classifier->model_variables; i++)
        STEPC_TRY(stepc_state_attach(*view, stepc_state_at(state, i), err));
    for (size_t i = classifier->model_variables; averaged && i < stepc_state_count(state); i++) {
        const stepc_tensor *average = stepc_state_at(state, i);
        const stepc_tensor *variable = averaged_by(classifier, *view, average);
        if (variable)
            STEPC_TRY(
                stepc_state_bind(*view, variable->name, average->data, average->strides, err));
    }
    return STEPC_OK;
}

void stepc_swap_averages(stepc_classifier *classifier)
{
    const stepc_state *state = classifier->state;
    for (size_t i = classifier->model_variables; i < stepc_state_count(state); i++) {
        const stepc_tensor *average = stepc_state_at(state, i);
        const stepc_tensor *variable = averaged_by(classifier, state, average);
        for (int64_t j = 0; variable && j < variable->count; j++) {
            float *one = (float *)variable->data + j, *other = (float *)average->data + j;
            float held = *one;
            *one = *other;
            *other = held;
        }
    }
}
