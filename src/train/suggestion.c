#include "train/suggestion.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_LENGTH = 48
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The insertions, deletions, changes and swaps of neighbours that turn `a` into `b`. */
static size_t edit_distance(const char *a, size_t length_a, const char *b, size_t length_b)
{
    size_t cost[MAX_LENGTH + 1][MAX_LENGTH + 1];
    for (size_t i = 0; i <= length_a; i++) {
        for (size_t j = 0; j <= length_b; j++) {
            cost[i][j] = i + j;
            if (i == 0 || j == 0)
                continue;
            bool differ = tolower((unsigned char)a[i - 1]) != b[j - 1];
            cost[i][j] = smaller(cost[i - 1][j], cost[i][j - 1]) + 1;
            cost[i][j] = smaller(cost[i][j], cost[i - 1][j - 1] + differ);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[length_a][length_b];
}

void stepc_suggestion_offer(stepc_suggestion *suggestion, const char *candidate)
{
    size_t typed_length = strlen(suggestion->typed);
    size_t length = strlen(candidate);
    if (typed_length > MAX_LENGTH || length > MAX_LENGTH)
        return;
    size_t distance = edit_distance(suggestion->typed, typed_length, candidate, length);
    size_t shared = smaller(typed_length, length);
    bool one_starts_other = shared >= 5 && strncmp(suggestion->typed, candidate, shared) == 0;
    bool is_close = distance <= (length + 2) / 4 || one_starts_other;
    if (!is_close || (suggestion->text[0] && distance >= suggestion->distance))
        return;
    suggestion->distance = distance;
    snprintf(suggestion->text, sizeof suggestion->text, " (did you mean %s?)", candidate);
}
