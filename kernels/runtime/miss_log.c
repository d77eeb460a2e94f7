/*
 * BQ_MISS_LOG: the problems that no table covered, one JSON object to a line, for `bqtune run`.
 *
 * The file itself is the record of what has been logged, searched under flock. So the ranks of a
 * server can share it, and it can be emptied while they run.
 */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "runtime/runtime.h"

static char *miss_line(const bq_problem *problem, int64_t max_tokens)
{
    char json[BQ_JSON_BYTES];
    json_t *object = bq_problem_to_json(problem, json) == BQ_OK ? json_loads(json, 0, NULL) : NULL;
    bool complete =
        !max_tokens || json_object_set_new(object, "max_tokens",
                                           json_integer(bq_min(max_tokens, BQ_MAX_EXTENT))) == 0;
    char *line = complete ? json_dumps(object, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    json_decref(object);
    return line;
}

/* `open_line` tells whether the file ends in the middle of a line. */
static bool has_line(FILE *file, const char *wanted, bool *open_line)
{
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    for (ssize_t length = 0; !found && (length = getline(&line, &capacity, file)) > 0;) {
        found = strstr(line, wanted) != NULL;
        *open_line = line[length - 1] != '\n';
    }
    free(line);
    return found;
}

static bool append_once(FILE *file, const char *line)
{
    struct stat facts;
    bool open_line = false;
    if (fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode)) {
        while (flock(fileno(file), LOCK_EX) != 0 && errno == EINTR)
            continue;
        if (has_line(file, line, &open_line))
            return true;
    }
    return fprintf(file, "%s%s\n", open_line ? "\n" : "", line) > 0 && fflush(file) == 0;
}

bq_status bq_log_miss(const bq_problem *problem, int64_t max_tokens)
{
    const char *path = secure_getenv("BQ_MISS_LOG");
    if (!path || !*path)
        return BQ_OK;
    char *line = miss_line(problem, max_tokens);
    if (!line)
        return bq_no_memory();
    bq_status status = BQ_OK;
    FILE *file = fopen(path, "a+e");
    if (!file || !append_once(file, line))
        status = bq_fail(BQ_ERR_IO, "writing BQ_MISS_LOG %s: %s", path, strerror(errno));
    if (file) {
        flock(fileno(file), LOCK_UN); /* closing is not enough if another thread has forked */
        fclose(file);
    }
    free(line);
    return status;
}
