/* A gateway with only its policy and its log. */
#include "gateway/policy/rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "gateway/policy/lookup.h"
#include "os/heap.h"

static void tell(void *context, const char *line)
{
    struct rig *rig = context;
    rig->told_count++;
    snprintf(rig->told.text, sizeof rig->told.text, "%s", line);
}

struct rig *rig_new(int log_fd)
{
    static const uint8_t entropy[RUNTIME_ENTROPY_SIZE] = {1};
    const struct allocator heap = heap_allocator();
    struct rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    rig->rules = rules_new();
    rig->gateway.settings = (struct gateway_settings){.network = network_default(),
                                                      .guest_limit = 2,
                                                      .rules = rig->rules,
                                                      .log_fd = log_fd,
                                                      .callbacks.report = tell,
                                                      .context = rig};
    list_init(&rig->gateway.errands);
    runtime_init(&rig->gateway.runtime, &heap, 64 * MIB, false, entropy, sheaf_now());
    assert_int_equal(policy_new(&rig->gateway, &rig->gateway.policy), 0);
    assert_int_equal(flow_log_new(&rig->gateway, &rig->gateway.log), 0);
    return rig;
}

void rig_free(struct rig *rig)
{
    flow_log_free(rig->gateway.log);
    policy_free(rig->gateway.policy);
    rules_free(rig->rules);
    assert_int_equal(rig->gateway.runtime.memory.used, 0);
    free(rig);
}

void rig_allow(struct rig *rig, const char *rule)
{
    struct failure failure;
    if (rules_allow(rig->rules, rule, &failure) < 0)
        fail_msg("%s", failure.text);
}

struct flow rig_flow(enum flow_protocol protocol, const char *address, uint16_t port)
{
    struct flow flow = {.guest.port = 40000, .peer.port = port, .protocol = protocol};
    assert_int_equal(sheaf_address_parse(address, &flow.peer.address), 0);
    return flow;
}

void rig_answer(struct rig *rig, const char *name, const char *address)
{
    const struct flow flow = rig_flow(FLOW_TCP, address, 0);
    const struct ip_address ip = address_to_ip(&flow.peer.address);
    assert_true(policy_admit_lookup(&rig->gateway, 0, name, 0));
    assert_true(policy_note_answer(&rig->gateway, 0, name, &ip, 1));
}

int rig_try(struct rig *rig, enum flow_protocol protocol, const char *address, uint16_t port)
{
    struct flow flow = rig_flow(protocol, address, port);
    const int result = flow_start_out(&rig->gateway, &flow, &rig->target);
    if (result == 0)
        flow_end(&rig->gateway, &flow, 0);
    return result;
}
