/* The threads of sheaf nc. */
#include "netcat/stdio_thread.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "support/check.h"

/* Whoever stops for a failure may never collect again, and must not then report success. */
static void a_failed_job_sets_the_error_without_being_collected(void **state)
{
    (void)state;
    struct session session;
    assert_int_equal(session_open(&session, &(struct link_specs){0}), STATUS_DONE);
    const int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
    struct stdio_thread *thread = stdio_thread_new(&session, full);
    assert_non_null(thread);
    uint8_t byte = 0;
    stdio_thread_submit(thread, (struct stdio_job){&byte, 1});
    while (!stdio_thread_failed(thread))
        assert_true(session_wait(&session, SHEAF_NEVER));
    assert_non_null(strstr(session.error.text, "No space left"));
    stdio_thread_free(thread);
    close(full);
    assert_int_equal(session_close(&session, STATUS_DONE), STATUS_FAILED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_job_sets_the_error_without_being_collected)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
