/* The run folder. Each file is replaced whole, and the files of two runs never mix. */
#ifndef STEPC_TRAIN_RUN_H
#define STEPC_TRAIN_RUN_H

#include "base/text.h"
#include "stepc/state.h"
#include "train/config.h"

/* ---- Reading ---- */

/* Whether the folder has a config that stepc wrote. */
bool stepc_is_run(const char *folder);

/* `which` is "best", "last", "ema" or NULL for the best there is. The caller frees *weights_path.
 */
stepc_status stepc_run_read(const char *folder, const char *which, stepc_config *config,
                            char **weights_path, stepc_error *err);

/* The preprocessing that a run's weights carry with them. Other files leave `*found` false. */
stepc_status stepc_read_weights_preprocessing(const char *path, stepc_preprocessing *preprocessing,
                                              bool *found, stepc_error *err);

/* ---- Writing ---- */

typedef struct stepc_run stepc_run;

/* Refuses a folder that holds a run, unless `overwrite`, and always one where a save would replace
 * another tool's files. Touches nothing. */
stepc_status stepc_run_check_free(const char *folder, bool overwrite, stepc_error *err);

/* Creates and locks the folder, but writes nothing before the first save. Borrows its arguments
 * for life. Close *run after a failure too. */
stepc_status stepc_run_open(const char *folder, bool overwrite, const stepc_config *config,
                            json_t *flags, stepc_run **run, stepc_error *err);

/* Removes the folder again if it is new and nothing was saved. */
void stepc_run_close(stepc_run *run);

/* True while the next save would replace an earlier run. */
bool stepc_run_holds_earlier(const stepc_run *run);

/* Saves the latest weights, as the best too if `is_best`, and their averages unless those are NULL.
 * Adds `metrics` to the log. */
stepc_status stepc_run_save(stepc_run *run, const stepc_state *state, const stepc_state *averages,
                            bool is_best, const json_t *metrics, stepc_error *err);

/* For an epoch that saves nothing. Its line is written with the next save. */
stepc_status stepc_run_add_metrics(stepc_run *run, const json_t *metrics, stepc_error *err);

#endif
