/* An error stays one harmless line, whatever they quote. */
#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "os/error.h"
#include "support/check.h"

static void only_printable_characters_survive(void **state)
{
    static const char *const cases[][2] = {
        {"plain %s", "plain %s"},
        {"a\r\nb\tc\x7f", "a??b?c?"},
        {"\x1b[2J", "?[2J"},
        {"caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x8c\xbe", "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x8c\xbe"},
        {"\xc2\x9b", "??"},           /* a terminal's one-character escape */
        {"\xe2\x80\xa8", "???"},      /* a line separator */
        {"\xc0\x8a", "??"},           /* an overlong newline */
        {"\xed\xa0\x80", "???"},      /* a surrogate */
        {"\xf4\x90\x80\x80", "????"}, /* past the last code point */
        {"\xff\xe2\x82", "???"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct sheaf_error error;
        assert_int_equal(error_set(&error, -EIO, "%s", cases[i][0]), -EIO);
        assert_string_equal(error.text, cases[i][1]);
    }
}

static void a_long_line_is_cut_without_half_a_character(void **state)
{
    struct sheaf_error error;
    const int room = sizeof error.text - 1;
    (void)state;
    error_set(&error, 0, "%*s\xc3\xa9", room - 1, "");
    assert_int_equal(strlen(error.text), room);
    assert_int_equal(error.text[room - 1], '?');
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_printable_characters_survive),
        cmocka_unit_test(a_long_line_is_cut_without_half_a_character),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
