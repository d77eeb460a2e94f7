/*
 * Writing a table to files, and losing nothing that they held. What cannot stay in the table goes
 * into a copy beside it, before any file is replaced. Files that are written together hold one
 * table.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tuner/base/cli.h"
#include "tuner/base/output.h"
#include "tuner/base/text.h"
#include "tuner/export/earlier.h"

enum { MOST_FILES = 2 };

static bool is_same_text(const char *path, const bq_earlier *earlier)
{
    char *text = NULL;
    size_t bytes = 0;
    bool same = bq_text_read(path, earlier->bytes, &text, &bytes) == BQ_OK &&
                bytes == earlier->bytes && memcmp(text, earlier->text, bytes) == 0;
    free(text);
    return same;
}

/* For free(): "a.earlier-1.json" for "a.json", or the first such name that is free or has this. */
static char *name_copy(const char *path, const bq_earlier *earlier)
{
    const char *dot = strrchr(path, '.');
    const char *extension = dot && !strchr(dot, '/') ? dot : path + strlen(path);
    for (int number = 1;; number++) {
        char *copy = bq_text("%.*s.earlier-%d%s", (int)(extension - path), path, number, extension);
        if (access(copy, F_OK) != 0 || is_same_text(copy, earlier))
            return copy;
        free(copy);
    }
}

static bq_status set_aside(const char *path, const bq_earlier *earlier, const char *reason)
{
    char *copy = name_copy(path, earlier);
    bq_output output;
    bq_status status = bq_output_open(copy, &output);
    if (status == BQ_OK)
        fwrite(earlier->text, 1, earlier->bytes, output.file);
    status = bq_output_close(&output, status);
    if (status == BQ_OK)
        bq_cli_warn("%s %s, so it was copied to %s", path, reason, copy);
    free(copy);
    return status;
}

static bq_status copy_if_lost(bq_db *db, const bq_table *table, const char *path,
                              const bq_earlier *earlier)
{
    if (!earlier->text)
        return BQ_OK;
    if (!bq_earlier_fits(earlier, table))
        return set_aside(path, earlier,
                         earlier->table.backend ? "was for another device or timing method"
                                                : "could not be read as a table");
    bq_stored_table whole = { .table = *table };
    size_t lost = 0;
    bq_status status = bq_keep_earlier(db, &earlier->table, true, &whole, &lost);
    bq_stored_table_free(&whole);
    return status == BQ_OK && lost ? set_aside(path, earlier, "had more than the new table keeps")
                                   : status;
}

static bq_status keep_from(bq_db *db, bq_stored_table *stored, const char *path,
                           bq_earlier *earlier)
{
    size_t kept = 0;
    BQ_TRY(bq_earlier_read(path, earlier));
    if (bq_earlier_fits(earlier, &stored->table))
        BQ_TRY(bq_keep_earlier(db, &earlier->table, false, stored, &kept));
    if (kept)
        bq_cli_warn(
            "the table keeps, in %zu entr%s, what %s had and the database has not bettered; "
            "for the database's own table, delete the earlier one first",
            kept, kept == 1 ? "y" : "ies", path);
    return BQ_OK;
}

static bq_status save(const bq_table *table, const bq_table_file *file)
{
    bq_output output;
    BQ_TRY(bq_output_open(file->path, &output));
    return bq_output_close(&output, file->write(table, output.file));
}

bq_status bq_table_save(bq_db *db, bq_stored_table *stored, const bq_table_file *files,
                        size_t count)
{
    bq_earlier earlier[MOST_FILES] = { 0 };
    bq_status status = BQ_OK;
    for (size_t i = 0; i < count && status == BQ_OK; i++)
        status = keep_from(db, stored, files[i].path, &earlier[i]);
    for (size_t i = 0; i < count && status == BQ_OK; i++)
        status = copy_if_lost(db, &stored->table, files[i].path, &earlier[i]);
    for (size_t i = 0; i < count && status == BQ_OK; i++)
        status = save(&stored->table, &files[i]);
    for (size_t i = 0; i < count; i++)
        bq_earlier_free(&earlier[i]);
    return status;
}

static char *path_in(const char *folder, const char *name, const char *extension)
{
    return bq_text("%s/%s_table.%s", folder, name, extension);
}

bq_status bq_export_prepare(const char *name, const char *folder, bq_earlier *earlier)
{
    static const char *const extensions[] = { "h", "json" };
    *earlier = (bq_earlier){ 0 };
    bq_status status = bq_output_folder(folder);
    for (size_t i = 0; i < BQ_COUNT(extensions) && status == BQ_OK; i++) {
        char *path = path_in(folder, name, extensions[i]);
        bq_earlier found = { 0 };
        status = bq_output_spares_databases(path);
        if (status == BQ_OK)
            status = bq_output_check(path);
        if (status == BQ_OK)
            status = bq_earlier_read(path, &found);
        bq_earlier_free(found.table.backend ? earlier : &found);
        if (found.table.backend)
            *earlier = found;
        free(path);
    }
    return status;
}

bq_status bq_export_files(const bq_db_run *run, const char *name, const char *folder)
{
    char *header = path_in(folder, name, "h"), *json = path_in(folder, name, "json");
    const bq_table_file files[MOST_FILES] = { { header, bq_table_write_header },
                                              { json, bq_table_write_json } };
    bq_stored_table stored;
    bq_status status =
        bq_stored_table_read(run->db, &(bq_db_selection){ .run_id = run->id }, &stored);
    stored.table.name = name;
    if (status == BQ_OK)
        status = bq_table_save(run->db, &stored, files, MOST_FILES);
    bq_stored_table_free(&stored);
    free(header);
    free(json);
    return status;
}
