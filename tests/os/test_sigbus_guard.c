/* Memory that shrank is replaced, however large it was. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "os/sigbus_guard.h"
#include "support/check.h"

#define SIZE (1024 * MIB)

/* What `ulimit -d` limits. */
static size_t data_size(void)
{
    char line[256];
    size_t size = 0;
    FILE *status = fopen("/proc/self/status", "r");
    assert_non_null(status);
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, "VmData:", strlen("VmData:")) == 0)
            size = strtoul(line + strlen("VmData:"), NULL, 10) * KIB;
    }
    fclose(status);
    return size;
}

static void the_zeros_do_not_count_against_the_limit_on_data(void **state)
{
    struct guard guard = {0};
    struct guarded_mapping guarded = {0};
    atomic_bool lost = false;
    const int fd = memfd_create("guest", MFD_CLOEXEC);
    (void)state;
    list_init(&guard.mappings);
    assert_int_equal(ftruncate(fd, SIZE), 0);
    assert_int_equal(guard_map(&guard, fd, SIZE, &lost, &guarded), 0);
    assert_int_equal(ftruncate(fd, 0), 0);

    const size_t data = data_size();
    assert_true(guard_handle_fault(&guard, guarded.mapping.base + SIZE - 1));
    assert_true(lost);
    assert_int_equal(guarded.mapping.base[SIZE - 1], 0);
    assert_true(data_size() < data + SIZE / 2);
    guard_unmap(&guarded);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_zeros_do_not_count_against_the_limit_on_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
