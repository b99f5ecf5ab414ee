#include "gateway/policy/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "gateway/policy/policy.h"
#include "os/heap.h"

static void report(void *context, const char *line)
{
    struct fixture *fixture = context;
    fixture->report_count++;
    snprintf(fixture->last_report.text, sizeof fixture->last_report.text, "%s", line);
}

struct fixture *fixture_new(int log_fd)
{
    const struct allocator heap = malloc_allocator();
    struct fixture *fixture = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    fixture->rules = rules_new();
    fixture->gateway.settings = (struct gateway_settings){.network = network_default(),
                                                          .guest_limit = 2,
                                                          .rules = fixture->rules,
                                                          .log_fd = log_fd,
                                                          .callbacks.report = report,
                                                          .context = fixture};
    assert_int_equal(sheaf_loop_new(&fixture->gateway.loop), 0);
    memory_init(&fixture->gateway.memory, &heap, 64 * MIB, false);
    assert_int_equal(policy_start(&fixture->gateway), 0);
    assert_int_equal(flow_log_start(&fixture->gateway), 0);
    return fixture;
}

void fixture_free(struct fixture *fixture)
{
    flow_log_free(fixture->gateway.log);
    policy_free(fixture->gateway.policy);
    sheaf_loop_free(fixture->gateway.loop);
    rules_free(fixture->rules);
    assert_int_equal(fixture->gateway.memory.used, 0);
    free(fixture);
}

void fixture_allow(struct fixture *fixture, const char *rule)
{
    struct sheaf_error error;
    if (rules_allow(fixture->rules, rule, &error) < 0)
        fail_msg("%s", error.text);
}

struct flow fixture_flow(enum flow_protocol protocol, const char *address, uint16_t port)
{
    struct flow flow = {.guest.port = 40000, .peer.port = port, .protocol = protocol};
    assert_int_equal(sheaf_address_parse(address, &flow.peer.address), 0);
    return flow;
}

void fixture_answer(struct fixture *fixture, const char *name, const char *address)
{
    const struct flow flow = fixture_flow(FLOW_TCP, address, 0);
    const struct ip_address ip = address_to_ip(&flow.peer.address);
    assert_true(policy_admit_lookup(&fixture->gateway, 0, name, 0));
    assert_true(policy_note_answer(&fixture->gateway, 0, name, &ip, 1));
}

int fixture_try(struct fixture *fixture, enum flow_protocol protocol, const char *address,
                uint16_t port)
{
    struct flow flow = fixture_flow(protocol, address, port);
    const int result = flow_start_out(&fixture->gateway, &flow, &fixture->target);
    if (result == 0)
        flow_end(&fixture->gateway, &flow, 0);
    return result;
}
