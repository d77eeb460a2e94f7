/* Comparing the words that people type with the words that we know, and quoting both back. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "reader.h"

enum { LONGEST_WORD = 64 };

/* Insertions, deletions, changes and swaps of neighbours, ignoring case. */
static int edit_distance(const char *a, const char *b)
{
    int rows = (int)strnlen(a, LONGEST_WORD), columns = (int)strnlen(b, LONGEST_WORD);
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = { { 0 } };
    for (int i = 0; i <= LONGEST_WORD; i++)
        cost[i][0] = cost[0][i] = i;
    for (int i = 1; i <= rows; i++) {
        for (int j = 1; j <= columns; j++) {
            bool differ = strncasecmp(a + i - 1, b + j - 1, 1) != 0;
            cost[i][j] =
                bq_min(cost[i - 1][j - 1] + differ, bq_min(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = bq_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

int bq_nearest_word(const char *word, const char *const *names)
{
    int nearest = -1, shortest = 0, length = (int)strnlen(word, LONGEST_WORD);
    for (int i = 0; names[i]; i++) {
        int distance = edit_distance(word, names[i]);
        /* A word left off or added, as in "timeout" or "max_tokens", is as near as two slips. */
        if ((length >= 3 && strcasestr(names[i], word)) ||
            (strlen(names[i]) >= 3 && strcasestr(word, names[i])))
            distance = bq_min(distance, 2);
        if (distance <= (length + 1) / 2 && (nearest < 0 || distance < shortest)) {
            nearest = i;
            shortest = distance;
        }
    }
    return nearest;
}

void bq_list_words(const char *const *names, char phrase[BQ_PHRASE_BYTES])
{
    size_t used = 0;
    snprintf(phrase, BQ_PHRASE_BYTES, "none");
    for (size_t i = 0; names[i] && used < BQ_PHRASE_BYTES; i++) {
        const char *joint = names[i + 1] ? ", " : " or ";
        used += (size_t)snprintf(phrase + used, BQ_PHRASE_BYTES - used, "%s%s", i ? joint : "",
                                 names[i]);
    }
}

void bq_quote_word(const char *word, char phrase[BQ_PHRASE_BYTES])
{
    const unsigned char *next = (const unsigned char *)word;
    size_t used = 0;
    phrase[used++] = '"';
    /* Past the limit, only the rest of a UTF-8 character is taken. */
    for (; *next && (used <= LONGEST_WORD || (*next & 0xc0) == 0x80); next++) {
        if (next[0] == 0xc2 && next[1] == 0xa0) {
            used += (size_t)snprintf(phrase + used, BQ_PHRASE_BYTES - used, "<no-break space>");
            next++;
        } else if (iscntrl(*next)) {
            used += (size_t)snprintf(phrase + used, BQ_PHRASE_BYTES - used, "\\x%02x", *next);
        } else {
            phrase[used++] = (char)*next;
        }
    }
    snprintf(phrase + used, BQ_PHRASE_BYTES - used, "%s\"", *next ? "..." : "");
}
