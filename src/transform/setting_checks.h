/* The update's checks on its hyperparameters, which can run before anything else. */
#ifndef STEPC_TRANSFORM_SETTING_CHECKS_H
#define STEPC_TRANSFORM_SETTING_CHECKS_H

#include "graph/node.h"

/* Adds the checks of `source` that read nothing but hyperparameters. */
void stepc_copy_setting_checks(stepc_graph *g, const stepc_graph *source);

/* Moves those checks to the front, so that no update has to wait for a later optimizer's. */
stepc_graph *stepc_hoist_setting_checks(const stepc_graph *source);

#endif
