/*
 * From a file to a YAML document. libyaml decodes and parses; this file bounds what it may be asked
 * to build, and turns its complaints into a line and a remedy.
 *
 * The bounds are checked in a pass over the events, before any tree exists: libyaml takes time
 * quadratic in nesting, anchors and directives, and some hundred bytes for each node.
 */
#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reader.h"

typedef struct source {
    char *bytes;
    size_t count;
    const yaml_parser_t *parser; /* that is reading it */
    size_t fed;
} source;

static void read_source(bq_reader *reader, source *file)
{
    const bq_config_source *from = reader->source;
    file->bytes = BQ_NEW(char, BQ_CONFIG_MAX_BYTES + 1);
    const char *text = reader->written ? reader->written : from->submitted;
    size_t bytes = reader->written ? strlen(text) : from->submitted_bytes;
    FILE *stream = text ? fmemopen((void *)text, bytes, "rb") : fopen(reader->config->path, "rbe");
    if (stream)
        file->count = fread(file->bytes, 1, BQ_CONFIG_MAX_BYTES + 1, stream);
    if (!stream || ferror(stream))
        bq_refuse(reader, 0, "%s", strerror(errno));
    else if (file->count > BQ_CONFIG_MAX_BYTES)
        bq_refuse(reader, 1, "the file is over the limit of %d MiB", BQ_CONFIG_MAX_BYTES >> 20);
    if (stream)
        fclose(stream);
}

static size_t line_at(const source *file, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset && i < file->count; i++)
        line += file->bytes[i] == '\n';
    return line;
}

/* The start of a line, without the zero bytes of UTF-16. */
static void copy_line(const source *file, size_t line, char text[BQ_PHRASE_BYTES])
{
    size_t i = 0, used = 0;
    for (; i < file->count && line > 1; i++)
        line -= file->bytes[i] == '\n';
    for (; i < file->count && used + 1 < BQ_PHRASE_BYTES; i++) {
        if (file->bytes[i] == '\n' || file->bytes[i] == '\r')
            break;
        text[used] = file->bytes[i];
        used += text[used] != '\0';
    }
    text[used] = '\0';
}

/* Pasted text has these, and YAML only stumbles some way after one. */
static bool name_intruder(const source *file, size_t line, char clue[BQ_PHRASE_BYTES])
{
    static const struct {
        const char *bytes, *name;
    } intruders[] = {
        { "\xc2\xa0", "a no-break space" },
        { "// ", "//, but a comment starts with #" },
    };
    for (size_t i = 0; i < BQ_COUNT(intruders); i++) {
        const char *at =
            memmem(file->bytes, file->count, intruders[i].bytes, strlen(intruders[i].bytes));
        size_t its_line = at ? line_at(file, (size_t)(at - file->bytes)) : SIZE_MAX;
        if (its_line <= line) {
            snprintf(clue, BQ_PHRASE_BYTES, " (line %zu has %s)", its_line, intruders[i].name);
            return true;
        }
    }
    return false;
}

static void refuse_grammar(bq_reader *reader, const source *file, const yaml_parser_t *parser)
{
    char text[BQ_PHRASE_BYTES], quoted[BQ_PHRASE_BYTES], clue[BQ_PHRASE_BYTES] = "";
    size_t line = parser->problem_mark.line + 1;
    copy_line(file, line, text);
    if (parser->error == YAML_SCANNER_ERROR && text[strspn(text, " -")] == '\t')
        bq_refuse(reader, line, "this line is indented with a tab; YAML expects spaces");

    if (!name_intruder(file, line, clue) && parser->context &&
        parser->context_mark.line + 1 != line)
        snprintf(clue, sizeof clue, " (%s, from line %zu)", parser->context,
                 parser->context_mark.line + 1);
    bq_quote_word(text + strspn(text, " "), quoted);
    bq_refuse(reader, line, "not valid YAML at %s: %s%s", *text ? quoted : "the end",
              parser->problem, clue);
}

static bool has_too_many_directives(const yaml_parser_t *parser)
{
    return parser->tag_directives.top - parser->tag_directives.start > BQ_CONFIG_MAX_DIRECTIVES;
}

static void refuse_syntax(bq_reader *reader, const source *file, const yaml_parser_t *parser)
{
    /* libyaml leaves some failures for want of memory unnamed. */
    bq_need_memory(parser->error != YAML_MEMORY_ERROR && parser->problem);
    if (has_too_many_directives(parser))
        bq_refuse(reader, parser->mark.line + 1, "over the limit of %d %%TAG directives",
                  BQ_CONFIG_MAX_DIRECTIVES);
    else if (parser->error == YAML_READER_ERROR)
        bq_refuse(reader, line_at(file, parser->problem_offset), "%s; expected text saved as UTF-8",
                  parser->problem);
    else
        refuse_grammar(reader, file, parser);
}

/* Directives give no event until their end, so the parser is stopped by refusing it more text. */
static int feed(void *data, unsigned char *to, size_t room, size_t *count)
{
    source *file = data;
    *count = file->count - file->fed < room ? file->count - file->fed : room;
    memcpy(to, file->bytes + file->fed, *count);
    file->fed += *count;
    return !has_too_many_directives(file->parser);
}

static bool start_parser(bq_reader *reader, source *file, yaml_parser_t *parser)
{
    if (reader->status != BQ_OK)
        return false;
    bq_need_memory(yaml_parser_initialize(parser));
    file->parser = parser;
    file->fed = 0;
    yaml_parser_set_input(parser, feed, file);
    return true;
}

typedef struct census {
    size_t depth, anchors, aliases, nodes;
} census;

static size_t directives_in(const yaml_event_t *event)
{
    if (event->type != YAML_DOCUMENT_START_EVENT)
        return 0;
    return (size_t)(event->data.document_start.tag_directives.end -
                    event->data.document_start.tag_directives.start);
}

static void count_event(bq_reader *reader, const yaml_event_t *event, census *seen)
{
    bool mapping = event->type == YAML_MAPPING_START_EVENT;
    bool sequence = event->type == YAML_SEQUENCE_START_EVENT;
    bool scalar = event->type == YAML_SCALAR_EVENT;
    seen->depth += mapping || sequence;
    seen->depth -= event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT;
    seen->nodes += mapping || sequence || scalar || event->type == YAML_ALIAS_EVENT;
    seen->aliases += event->type == YAML_ALIAS_EVENT;
    seen->anchors += (mapping && event->data.mapping_start.anchor) ||
                     (sequence && event->data.sequence_start.anchor) ||
                     (scalar && event->data.scalar.anchor);

    const struct {
        const char *what;
        size_t count, limit;
    } limits[] = {
        { "levels of nesting", seen->depth, BQ_CONFIG_MAX_DEPTH },
        { "anchors", seen->anchors, BQ_CONFIG_MAX_ANCHORS },
        { "aliases", seen->aliases, BQ_CONFIG_MAX_ALIASES },
        { "%TAG directives", directives_in(event), BQ_CONFIG_MAX_DIRECTIVES },
        { "keys and values", seen->nodes, BQ_CONFIG_MAX_NODES },
        { "bytes in one value", scalar ? event->data.scalar.length : 0, BQ_CONFIG_MAX_VALUE_BYTES },
    };
    for (size_t i = 0; i < BQ_COUNT(limits); i++)
        if (limits[i].count > limits[i].limit)
            bq_refuse(reader, event->start_mark.line + 1, "over the limit of %zu %s",
                      limits[i].limit, limits[i].what);
}

/* Other programs give !include and !ENV a meaning. Ignoring one would take its operand for the
 * value. */
static void refuse_local_tag(bq_reader *reader, const yaml_event_t *event)
{
    const char *tag =
        event->type == YAML_SCALAR_EVENT ? (const char *)event->data.scalar.tag : NULL;
    if (!tag || tag[0] != '!' || !tag[1])
        return;
    char quoted[BQ_PHRASE_BYTES];
    bq_quote_word(tag, quoted);
    bq_refuse(reader, event->start_mark.line + 1,
              "the tag %s means nothing here; expected the value written out", quoted);
}

/* Checks the limits in the first document. */
static void survey(bq_reader *reader, source *file)
{
    yaml_parser_t parser;
    if (!start_parser(reader, file, &parser))
        return;
    census seen = { 0 };
    for (bool more = true; more && reader->status == BQ_OK;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            refuse_syntax(reader, file, &parser);
            break;
        }
        count_event(reader, &event, &seen);
        refuse_local_tag(reader, &event);
        more = event.type != YAML_DOCUMENT_END_EVENT && event.type != YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
}

/* Empty documents may follow, as when a file ends with "---". */
static void refuse_more_documents(bq_reader *reader, const source *file, yaml_parser_t *parser)
{
    for (bool more = true; more && reader->status == BQ_OK;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) {
            refuse_syntax(reader, file, parser);
            return;
        }
        if (event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT ||
            (event.type == YAML_SCALAR_EVENT && event.data.scalar.length > 0))
            bq_refuse(reader, event.start_mark.line + 1,
                      "a second YAML document starts here; expected one config in a file");
        more = event.type != YAML_STREAM_END_EVENT && event.type != YAML_NO_EVENT;
        yaml_event_delete(&event);
    }
}

static void keep_text(bq_reader *reader, const source *file, yaml_encoding_t encoding)
{
    size_t left = file->count, room = 2 * left;
    char *from = file->bytes, *text = BQ_NEW(char, room + 1), *to = text;
    reader->config->text = text;
    iconv_t converter = iconv_open("UTF-8", encoding == YAML_UTF8_ENCODING ? "UTF-8" : "UTF-16");
    if ((intptr_t)converter == -1) {
        bq_refuse(reader, 0, "%s", strerror(errno));
        return;
    }
    if (iconv(converter, &from, &left, &to, &room) == (size_t)-1 ||
        strlen(text) != (size_t)(to - text))
        bq_refuse(reader, line_at(file, (size_t)(from - file->bytes)),
                  "expected text saved as UTF-8");
    iconv_close(converter);
    const char *start = text + bq_mark_bytes(text);
    memmove(text, start, strlen(start) + 1);
}

/* A miss log starts with a problem in JSON, and no config has a size among its top keys. */
static bool is_miss_log(bq_reader *reader, bq_node *root)
{
    if (root->type != YAML_MAPPING_NODE || root->data.mapping.style != YAML_FLOW_MAPPING_STYLE)
        return false;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        const char *key = bq_node_text(yaml_document_get_node(&reader->document, pair->key));
        if (key && (strcmp(key, "n") == 0 || strcmp(key, "k") == 0))
            return true;
    }
    return false;
}

static bq_node *load(bq_reader *reader, const source *file, yaml_parser_t *parser)
{
    reader->loaded = yaml_parser_load(parser, &reader->document);
    if (!reader->loaded) {
        refuse_syntax(reader, file, parser);
        return NULL;
    }
    bq_node *root = yaml_document_get_root_node(&reader->document);
    if (!root)
        bq_refuse(reader, 1, "the file is empty; expected a config with workloads, or a miss log");
    else if (is_miss_log(reader, root))
        root = NULL;
    else
        refuse_more_documents(reader, file, parser);
    if (root)
        bq_refuse_duplicates(reader);
    keep_text(reader, file, parser->encoding);
    return reader->status == BQ_OK ? root : NULL;
}

bq_node *bq_read_document(bq_reader *reader)
{
    source file = { 0 };
    read_source(reader, &file);
    survey(reader, &file);
    bq_node *root = NULL;
    yaml_parser_t parser;
    if (start_parser(reader, &file, &parser)) {
        root = load(reader, &file, &parser);
        yaml_parser_delete(&parser);
    }
    free(file.bytes);
    return root;
}
