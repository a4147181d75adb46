#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/common.h"
#include "cli/command.h"
#include "formats/npy.h"

typedef struct {
    stepc_classifier classifier;
    stepc_dataset set;
    stepc_atomic_file embeddings;
} prediction;

static void print_csv_field(const char *text)
{
    if (!strpbrk(text, ",\"\r\n")) {
        fputs(text, stdout);
        return;
    }
    putchar('"');
    for (const char *c = text; *c; c++) {
        if (*c == '"')
            putchar('"');
        putchar(*c);
    }
    putchar('"');
}

/* The class that ranks next after `previous`, or first after -1. Ties go to the lower index. */
static int64_t next_likeliest(const double *scores, int64_t count, int64_t previous)
{
    int64_t next = -1;
    for (int64_t i = 0; i < count; i++) {
        bool ranks_later = previous < 0 || scores[i] < scores[previous] ||
                           (scores[i] == scores[previous] && i > previous);
        if (ranks_later && (next < 0 || scores[i] > scores[next]))
            next = i;
    }
    return next;
}

static void print_rows(const stepc_classifier *classifier, const stepc_sample *sample,
                       const double *log_probabilities)
{
    const stepc_names *classes = &classifier->origin.config.classes;
    int64_t label = -1;
    for (int64_t rank = 0; rank < classifier->settings->topk && rank < classes->count; rank++) {
        label = next_likeliest(log_probabilities, classes->count, label);
        print_csv_field(sample->path);
        putchar(',');
        print_csv_field(classes->items[label]);
        printf(",%.6g\n", exp(log_probabilities[label]));
    }
}

static void write_sample(void *context, const stepc_sample *sample, const double *log_probabilities,
                         const float *features)
{
    const prediction *job = context;
    const stepc_config *config = &job->classifier.origin.config;
    if (features)
        fwrite(features, sizeof *features, (size_t)config->model.features, job->embeddings.stream);
    if (config->is_backbone) {
        print_csv_field(sample->path);
        putchar('\n');
    } else {
        print_rows(&job->classifier, sample, log_probabilities);
    }
}

static stepc_status label_images(prediction *job, stepc_settings *settings, stepc_error *err)
{
    stepc_classifier *classifier = &job->classifier;
    const stepc_config *config = &classifier->origin.config;
    stepc_dataset *set = &job->set;
    stepc_names paths = {.items = settings->operands.items + 1,
                         .count = settings->operands.count - 1};
    STEPC_TRY(stepc_inference_open(classifier, settings, err));
    STEPC_TRY(stepc_read_unlabelled(&paths, set, err));
    STEPC_TRY(stepc_check_images(set, settings, classifier->pool, err));
    if (settings->embeddings)
        STEPC_TRY(stepc_npy_open(&job->embeddings, settings->embeddings, set->count,
                                 config->model.features, err));
    STEPC_TRY(stepc_inference_prepare(classifier, set->count, err));
    stepc_note_skipped(set);
    puts(config->is_backbone ? "file" : "file,label,probability");
    /* Rows on a terminal show the progress themselves, and a bar would break them up. */
    stepc_pass pass = {.label = isatty(STDOUT_FILENO) ? NULL : "predicting",
                       .visit = write_sample,
                       .context = job};
    STEPC_TRY(stepc_infer(classifier, set, &pass, err));
    return settings->embeddings ? stepc_atomic_commit(&job->embeddings, err) : STEPC_OK;
}

static stepc_status predict(stepc_settings *settings, stepc_error *err)
{
    prediction job = {0};
    stepc_status status = label_images(&job, settings, err);
    stepc_atomic_discard(&job.embeddings);
    stepc_dataset_free(&job.set);
    stepc_classifier_free(&job.classifier);
    return status;
}

const stepc_command stepc_predict_command = {
    .id = STEPC_PREDICT,
    .name = "predict",
    .usage = "RUN PATH...",
    .summary = "Label images, as CSV.",
    .min_operands = 2,
    .max_operands = INT64_MAX,
    .run = predict,
};
