/* Finds what a mistyped word was meant to be. */
#ifndef STEPC_TRAIN_SUGGESTION_H
#define STEPC_TRAIN_SUGGESTION_H

#include <stddef.h>

/* Start from {.typed = word}. */
typedef struct {
    const char *typed;
    size_t distance;
    char text[96]; /* " (did you mean ...?)", or empty while nothing is close. */
} stepc_suggestion;

void stepc_suggestion_offer(stepc_suggestion *suggestion, const char *candidate);

#endif
