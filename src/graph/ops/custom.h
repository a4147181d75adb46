/* What devices ask about a call or call_gradient node. */
#ifndef STEPC_GRAPH_OPS_CUSTOM_H
#define STEPC_GRAPH_OPS_CUSTOM_H

#include "graph/op.h"

bool stepc_call_input_has_gradient(const stepc_node *call, int input);
bool stepc_call_output_has_gradient(const stepc_node *call, int output);

#endif
