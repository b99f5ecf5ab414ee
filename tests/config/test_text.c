/* Text as people paste it, and files as their programs save them. */
#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "config/text.h"
#include "support/check.h"

#define BYTES(text) text, sizeof(text) - 1

struct outcome {
    char lines[256]; /* each ends in a bar */
    size_t number;
    struct sheaf_error cause;
};

/* It refuses a line that starts with an x. */
static int collect(char *line, void *context, struct sheaf_error *cause)
{
    struct outcome *outcome = context;
    const size_t length = strlen(outcome->lines);
    if (line[0] == 'x')
        return error_set(cause, -EINVAL, "it is wrong");
    (void)snprintf(outcome->lines + length, sizeof outcome->lines - length, "%s|", line);
    return 0;
}

static int read_bytes(const char *bytes, size_t length, struct outcome *outcome)
{
    FILE *file = fmemopen((void *)bytes, length, "r");
    *outcome = (struct outcome){0};
    const int result = text_read_file(file, collect, outcome, &outcome->number, &outcome->cause);
    (void)fclose(file);
    return result;
}

static void every_way_to_save_a_file_gives_the_same_lines(void **state)
{
    static const struct {
        const char *bytes;
        size_t length;
    } files[] = {
        {BYTES("a b\nc")},
        {BYTES("\357\273\277a b\r\n\r\n\357\273\277c\r\n\032")},
        {BYTES("# caf\351\ra\tb\rc\r")},
        {BYTES("\302\240a\302\240b\342\200\257\n\343\200\200\nc\342\200\250")},
        {BYTES("\342\200\213a \342\201\240b\302\255\n\342\200\252c\342\200\254")},
        {BYTES("\033[32m# note\033[0m\n\033[01;31m\033[Ka\033[m\033[K b\nc\n")},
        {BYTES("# note\0\na b\0\0 # note\nc\0\n\0")},
        {BYTES("\377\376a\0\240\0b\0\r\0\n\0#\0\075\330\000\336\r\0\n\0c\0")},
        {BYTES("\376\377\0a\0 \0b\0\n\0c\0\n")},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        struct outcome outcome;
        if (read_bytes(files[i].bytes, files[i].length, &outcome) < 0)
            fail_msg("file %zu: %s", i, outcome.cause.text);
        assert_string_equal(outcome.lines, "a b|c|");
    }
}

/* Each line is 10 bytes, so the decoder's reads end inside surrogate pairs too. */
static void a_long_utf16_file_is_read_to_its_end(void **state)
{
    static const char line[10] = "#\0-\0\075\330\000\336\n";
    static char file[2 + 5000 * sizeof line + 2] = "\377\376";
    struct outcome outcome;
    (void)state;
    for (size_t i = 0; i < 5000; i++)
        memcpy(file + 2 + i * sizeof line, line, sizeof line);
    file[sizeof file - 2] = 'x';
    assert_int_equal(read_bytes(file, sizeof file, &outcome), -EINVAL);
    assert_string_equal(outcome.cause.text, "it is wrong");
    assert_int_equal(outcome.number, 5001);
}

static void a_refusal_names_the_line_and_the_real_cause(void **state)
{
    static const struct {
        const char *bytes;
        size_t length;
        size_t number;
        const char *cause;
    } files[] = {
        {BYTES("a\r\n\r\nx\302\240y"), 3, "it is wrong"},
        {BYTES("a\nx\240y"), 2, "the byte 0xA0 is not UTF-8"},
        {BYTES("x80\342\200\22390"), 1, "'\342\200\223' (U+2013) is not ASCII: it is wrong"},
        {BYTES("x\033[2J"), 1, "it holds the control character U+001B"},
        {BYTES("a\0b\0\n\0"), 1, "this is not plain text"},
        {BYTES("#\0\n\0a\0"), 2, "this is not plain text"},
        {BYTES("\0\0\0"), 1, "this is not plain text"},
        {BYTES("\377\376a\0\r\0\n\0\075\330b\0"), 2, "its UTF-16 cannot be decoded"},
        {BYTES("\377\376a\0\n\0b"), 2, "its UTF-16 cannot be decoded"},
        {BYTES("\377a\n"), 1, "this is not UTF-8"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        struct outcome outcome;
        assert_int_equal(read_bytes(files[i].bytes, files[i].length, &outcome), -EINVAL);
        assert_int_equal(outcome.number, files[i].number);
        if (strncmp(outcome.cause.text, files[i].cause, strlen(files[i].cause)) != 0)
            fail_msg("file %zu: %s", i, outcome.cause.text);
    }
}

static void trimming_leaves_the_middle_alone(void **state)
{
    char text[] = "\302\240 \342\200\213caf\303\251\302\240\303\240\342\200\257\r\n";
    (void)state;
    assert_string_equal(text_trim(text), "caf\303\251\302\240\303\240");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_to_save_a_file_gives_the_same_lines),
        cmocka_unit_test(a_long_utf16_file_is_read_to_its_end),
        cmocka_unit_test(a_refusal_names_the_line_and_the_real_cause),
        cmocka_unit_test(trimming_leaves_the_middle_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
