/* Fuzzes the demultiplexer of a sheaf-linger process, with a list of connections and a frame. */
#include <stdlib.h>

#include "drivers/linger_server/demux.h"
#include "support/pool_fixture.h"

#define KEYS 2

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct linger_flow_list list = {.count = KEYS, .is_last = 1};
    const size_t keys_size = KEYS * sizeof *list.keys;
    if (size <= keys_size)
        return 0;
    memcpy(list.keys, data, keys_size);

    struct pool_fixture pool_fixture;
    struct demux demux;
    struct flow_owner listed;
    struct chain frame = {0};
    pool_fixture_init(&pool_fixture);
    demux_init(&demux, &pool_fixture.runtime);
    flow_owner_init(&listed);
    flow_owner_add_list(&demux, &listed, &list);
    chain_write(&pool_fixture.pool, &frame, NULL, COPY_KEEP, data + keys_size, size - keys_size);
    for (int bare_ip = 0; bare_ip < 2; bare_ip++) {
        struct flow_owner *owner = NULL;
        if ((demux_classify(&demux, &frame, bare_ip, &owner) == FRAME_FOR_OWNER) !=
            (owner == &listed))
            abort();
    }
    chain_clear(&pool_fixture.pool, &frame);
    flow_owner_clear(&demux, &listed);
    table_destroy(&demux.table);
    pool_fixture_finish(&pool_fixture);
    return 0;
}
