#include "tuner/slurm/programs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bq_driver.h"
#include "tuner/base/memory.h"
#include "tuner/base/process.h"
#include "tuner/base/text.h"

void bq_words_add(bq_words *words, char *word)
{
    BQ_APPEND(words->items, words->count, word);
}

void bq_words_free(bq_words *words)
{
    while (words->count)
        free(words->items[--words->count]);
    free((void *)words->items);
    words->items = NULL;
}

char *bq_shell_word(const char *word)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:%";
    if (*word && !word[strspn(word, safe)])
        return bq_text("%s", word);
    char *quoted = bq_text("'");
    for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1)
        bq_text_add(&quoted, "%.*s'\\''", (int)(quote - word), word);
    bq_text_add(&quoted, "%s'", word);
    return quoted;
}

char *bq_shell_line(const bq_words *words)
{
    char *line = NULL;
    for (size_t i = 0; i < words->count; i++) {
        char *word = bq_shell_word(words->items[i]);
        bq_text_add(&line, "%s%s", i ? " " : "", word);
        free(word);
    }
    return line;
}

/* Returns an error number. */
static int spawn(const bq_words *words, int output, pid_t *pid)
{
    const char **arguments = BQ_NEW(const char *, words->count + 1);
    memcpy((void *)arguments, (void *)words->items, words->count * sizeof *arguments);
    int error = bq_spawn(arguments[0], arguments, (int[]){ BQ_SAME_FILE, output }, 2, NULL, pid);
    free((void *)arguments);
    return error;
}

bq_status bq_words_run(const bq_words *words, char **output)
{
    const char *name = words->items[0];
    int ends[2], status = -1;
    pid_t pid = 0;
    *output = bq_text("%s", "");
    if (pipe2(ends, O_CLOEXEC) != 0)
        return bq_fail(BQ_ERR_IO, "starting %s: %s", name, strerror(errno));
    int error = spawn(words, ends[1], &pid);
    close(ends[1]);
    char bytes[4096];
    for (ssize_t count; (count = read(ends[0], bytes, sizeof bytes)) > 0;)
        bq_text_add(output, "%.*s", (int)count, bytes);
    close(ends[0]);
    if (error)
        return bq_fail(BQ_ERR_NO_DEVICE, "starting %s: %s", name, strerror(error));
    waitpid(pid, &status, 0);
    return status == 0 ? BQ_OK : bq_fail(BQ_ERR_IO, "%s failed", name);
}
