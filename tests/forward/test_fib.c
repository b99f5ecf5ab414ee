/* Tests that the FIB gives the same results as the routes that it was compiled from. */
#include "base/prng.h"
#include "forward/fib.h"
#include "net/internal.h"
#include "switch_under_test.h"

#define ROUTES 3000
#define LOOKUPS 30000
#define GATEWAYS 200

static struct prng prng;

/* Near `model`, so that prefixes nest and touch. */
static struct ip_address near(struct ip_address model)
{
    const unsigned skipped = ip_family_bits(&model);
    for (uint64_t flips = prng_next(&prng) % 4; flips > 0; flips--) {
        const uint64_t bit = skipped + prng_next(&prng) % (IP_BITS - skipped);
        model.bytes[bit / 8] ^= (uint8_t)(0x80 >> bit % 8);
    }
    return model;
}

static void check_answer(const struct fib *fib, uint32_t result, const struct route *route)
{
    assert_int_not_equal(result, FIB_SLOW_PATH);
    /* Each gateway of either family has one result, and the link itself another. */
    assert_in_range(result, 0, FIB_FIRST_HOP + 2 * GATEWAYS);
    assert_int_equal(result == FIB_NO_ROUTE, route == NULL);
    if (route)
        assert_true(ip_equal(&fib->hops[result]->key.gateway, &route->key.gateway));
}

static void compare(const char *own, const char *start)
{
    static struct ip_address models[ROUTES];
    struct net *net = dut.stack->net;
    struct fib fib = {0};
    dut_add_address(dut.links[0], own, is_ipv6(own) ? 64 : 24);
    models[0] = ip(start);
    for (size_t i = 1; i < ROUTES; i++) {
        models[i] = near(models[prng_next(&prng) % i]);
        const unsigned skipped = ip_family_bits(&models[i]);
        const unsigned length = 3 + (unsigned)(prng_next(&prng) % (IP_BITS - skipped - 2));
        const struct ip_address prefix = ip_prefix(&models[i], skipped + length);
        struct ip_address gateway = ip(own);
        gateway.bytes[15] = (uint8_t)(2 + i % GATEWAYS);
        const int result = stack_add_route(dut.stack, NULL, &prefix, length, &gateway);
        assert_true(result == 0 || result == -EEXIST || result == -EADDRINUSE);
    }
    assert_int_equal(fib_compile(&fib, net), 0);
    for (size_t first = 0; first < LOOKUPS; first += FIB_QUERIES_MAX) {
        struct ip_address addresses[FIB_QUERIES_MAX];
        struct fib_query queries[FIB_QUERIES_MAX];
        for (size_t i = 0; i < FIB_QUERIES_MAX; i++) {
            struct ip_address *address = &addresses[i];
            *address = near(models[(first + i) % ROUTES]);
            queries[i] = fib_lookup_start(&fib, address->bytes + ip_family_bits(address) / 8,
                                          !ip_is_v4(address));
        }
        fib_lookup_finish(&fib, queries, FIB_QUERIES_MAX);
        for (size_t i = 0; i < FIB_QUERIES_MAX; i++)
            check_answer(&fib, queries[i].result, route_lookup(net, &addresses[i], NULL));
    }
    fib_clear(&fib, &net->runtime->memory);
}

static void random_routes_of_both_families_agree(void **state)
{
    dut_start(true, 0);
    dut_add_port(1500, 0, false);
    prng.state = 1;
    compare("10.0.0.1", "172.217.85.170");
    compare("fd00::1", "2001:db8:55aa:55aa::55aa");
    dut_finish(state);
}

/* In 20.N/16 the third byte falls into N runs. Each but the first has a gateway of its own. */
static void nodes_of_every_size_give_each_index_its_run(void **state)
{
    const unsigned most_runs = FIB_SMALL_RUNS + 2;
    struct fib fib = {0};
    dut_start(true, 0);
    dut_add_port(1500, 0, false);
    dut_add_address(dut.links[0], "10.0.0.1", 24);
    for (unsigned runs = 2; runs <= most_runs; runs++) {
        for (unsigned index = 0; index < FIB_NODE_SIZE; index++) {
            const uint8_t run = (uint8_t)(index * runs / FIB_NODE_SIZE);
            const struct ip_address prefix =
                ip_from_v4((const uint8_t[]){20, (uint8_t)runs, (uint8_t)index, 0});
            const struct ip_address gateway =
                ip_from_v4((const uint8_t[]){10, 0, 0, (uint8_t)(1 + run)});
            if (run > 0)
                assert_int_equal(stack_add_route(dut.stack, NULL, &prefix, 24, &gateway), 0);
        }
    }
    assert_int_equal(fib_compile(&fib, dut.stack->net), 0);
    for (unsigned runs = 2; runs <= most_runs; runs++) {
        const uint32_t entry = fib.words[20 << 8 | runs];
        assert_int_equal((entry & FIB_SMALL) != 0, runs <= FIB_SMALL_RUNS);
        for (unsigned index = 0; index < FIB_NODE_SIZE; index++) {
            const uint8_t bytes[] = {20, (uint8_t)runs, (uint8_t)index, 1};
            const struct ip_address address = ip_from_v4(bytes);
            struct fib_query query = fib_lookup_start(&fib, bytes, false);
            fib_lookup_finish(&fib, &query, 1);
            check_answer(&fib, query.result, route_lookup(dut.stack->net, &address, NULL));
        }
    }
    fib_clear(&fib, stack_memory(dut.stack));
    dut_finish(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_routes_of_both_families_agree),
        cmocka_unit_test(nodes_of_every_size_give_each_index_its_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
