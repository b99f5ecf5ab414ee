/* Link specs and addresses, as people type them. */
#include <errno.h>
#include <stdio.h>

#include <sheaf/host.h>

#include "config/spec.h"
#include "support/check.h"

static struct spec parsed(const char *text)
{
    struct spec spec;
    struct sheaf_error error;
    if (spec_parse(text, &spec, &error) < 0)
        fail_msg("%s: %s", text, error.text);
    return spec;
}

static void assert_refused(const char *text, const char *cause)
{
    struct spec spec;
    struct sheaf_error error;
    if (spec_parse(text, &spec, &error) != -EINVAL)
        fail_msg("%s was accepted", text);
    if (!strstr(error.text, cause) || !strstr(error.text, "; ") || strchr(error.text, '\n'))
        fail_msg("%s: wanted '%s' and a cure on one line, got: %s", text, cause, error.text);
}

static void assert_address(const struct sheaf_address *address, const char *expected)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    assert_string_equal(sheaf_address_format(address, text), expected);
}

static void a_bare_spec_has_every_offload_and_no_impairment(void **state)
{
    const struct spec spec = parsed("tun:tun0");
    (void)state;
    assert_int_equal(spec.kind, SPEC_TUN);
    assert_string_equal(spec.name, "tun0");
    assert_true(spec.settings.scatter_gather && spec.settings.segmentation);
    assert_true(spec.settings.checksum);
    assert_int_equal(spec.settings.mtu, 0);
    assert_false(spec_is_impaired(&spec));
}

static void case_and_spaces_do_not_matter_outside_the_name(void **state)
{
    static const char *const spellings[] = {
        "ring:/tmp/My Ring:1,listen,rx-copy,addr=192.0.2.2/24,addr=2001:db8::a/64,gw=192.0.2.1,"
        "gw=fe80::1,mac=02:00:00:ab:cd:ef,mtu=9000,sg=on,tso=off,csum=off,delay=11ms,rate=1G,"
        "queue=2M,loss=1%,reorder=0.5%,seed=7",
        " RING : /tmp/My Ring:1 , Listen,RX-Copy,,ADDR = 192.0.2.2 / 24,\taddr=2001:DB8:0::A/64, "
        "GW=192.0.2.1,gw=FE80::1,MAC=02-00-00-AB-CD-EF,MTU= 9000,SG=On,TSO=OFF,csum=Off,"
        "Delay=11 MS,rate=1000 mbit/s,queue=2048KiB,loss=1.0 %,reorder=.5%,seed=007,\r\n",
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(spellings); i++) {
        const struct spec spec = parsed(spellings[i]);
        assert_int_equal(spec.kind, SPEC_RING);
        assert_string_equal(spec.name, "/tmp/My Ring:1");
        assert_true(spec.listen && spec.receive_copy);
        assert_int_equal(spec.address_count, 2);
        assert_address(&spec.addresses[0].address, "192.0.2.2");
        assert_int_equal(spec.addresses[0].prefix_length, 24);
        assert_address(&spec.addresses[1].address, "2001:db8::a");
        assert_int_equal(spec.addresses[1].prefix_length, 64);
        assert_int_equal(spec.gateway_count, 2);
        assert_address(&spec.gateways[0], "192.0.2.1");
        assert_address(&spec.gateways[1], "fe80::1");
        assert_memory_equal(spec.settings.mac.bytes, "\x02\x00\x00\xab\xcd\xef", MAC_SIZE);
        assert_int_equal(spec.settings.mtu, 9000);
        assert_true(spec.settings.scatter_gather);
        assert_false(spec.settings.segmentation || spec.settings.checksum);
        assert_int_equal(spec.impairment.delay, 11 * MILLISECOND);
        assert_int_equal(spec.impairment.rate, SECOND);
        assert_int_equal(spec.impairment.queue, 2 * MIB);
        assert_int_equal(spec.impairment.loss, 10000);
        assert_int_equal(spec.impairment.reorder, 5000);
        assert_int_equal(spec.impairment.seed, 7);
    }
}

static void quantities_are_exact_up_to_their_limits(void **state)
{
    (void)state;
    assert_int_equal(parsed("tap:t,delay=0").impairment.delay, 0);
    assert_int_equal(parsed("tap:t,delay=1ns").impairment.delay, 1);
    assert_int_equal(parsed("tap:t,delay=0.29ms").impairment.delay, 290000);
    assert_int_equal(parsed("tap:t,delay=250\xc2\xb5s").impairment.delay, 250000);
    assert_int_equal(parsed("tap:t,delay=60s").impairment.delay, 60 * SECOND);
    assert_int_equal(parsed("tap:t,rate=1k").impairment.rate, 1000);
    assert_int_equal(parsed("tap:t,rate=2.5G").impairment.rate, 2500000000);
    assert_int_equal(parsed("tap:t,rate=1M,queue=1.5k").impairment.queue, 1536);
    assert_int_equal(parsed("tap:t,rate=1M,queue=1G").impairment.queue, 1024 * MIB);
    assert_int_equal(parsed("tap:t,loss=0.0001%").impairment.loss, 1);
    assert_int_equal(parsed("tap:t,loss=100%").impairment.loss, IMPAIR_CERTAIN);
    assert_int_equal(parsed("tap:t,seed=18446744073709551615").impairment.seed, UINT64_MAX);
    assert_int_equal(parsed("tap:t,mtu=576").settings.mtu, 576);
    assert_int_equal(parsed("tap:t,mtu=65521").settings.mtu, 65521);
}

static void each_mistake_gets_its_cause_and_a_cure(void **state)
{
    static const char *const cases[][2] = {
        {"", "unknown link kind ''"},
        {"tap0", "unknown link kind 'tap0'"},
        {"ring", "needs a socket path"},
        {"tap: ,mtu=1500", "needs a device name"},
        {"tap:tap0 addr=192.0.2.2/24", "put a comma"},
        {"tap:t,colour=red", "no option 'colour'; choose from addr, gw, mac,"},
        {"tap:t,a\nb", "no option 'a?b'"},
        {"tap:t,listen", "a tap link has no option 'listen'"},
        {"tun:t,mac=02:00:00:00:00:01", "a tun link has no option 'mac'"},
        {"ring:r,listen=off", "takes no value"},
        {"tap:t,mtu", "needs a value"},
        {"tap:t,mtu=", "needs a value"},
        {"tap:t,mtu=1500,MTU=1500", "given twice"},
        {"tap:t,mtu=575", "576 to 65521"},
        {"tap:t,mtu=65522", "576 to 65521"},
        {"tap:t,mtu=4294968796", "576 to 65521"},
        {"tap:t,mtu=1500.5", "576 to 65521"},
        {"tap:t,mtu=9k", "576 to 65521"},
        {"tap:t,addr=192.0.2.2", "lacks its prefix"},
        {"tap:t,addr=192.0.2.2/", "0 to 32"},
        {"tap:t,addr=192.0.2.2/33", "0 to 32"},
        {"tap:t,addr=192.0.2.2/255.255.255.0", "0 to 32"},
        {"tap:t,addr=2001:db8::1/129", "0 to 128"},
        {"tap:t,addr=192.0.2/24", "not a numeric"},
        {"tap:t,addr=192.0.2.010/24", "not a numeric"},
        {"tap:t,addr=example.org/24", "not a numeric"},
        {"tap:t,addr=0.0.0.0/0", "one host"},
        {"tap:t,addr=ff02::1/64", "one host"},
        {"tap:t,addr=192.0.2.2/24,addr=192.0.2.2/25", "given once"},
        {"tap:t,gw=192.0.2.1/24", "no prefix"},
        {"tap:t,gw=192.0.2.1,gw=fe80::1,gw=192.0.2.3", "one gateway"},
        {"tap:t,mac=02:00:00:00:00", "six pairs"},
        {"tap:t,mac=02:00:00:00:00:01:02", "six pairs"},
        {"tap:t,mac=2:0:0:0:0:1", "six pairs"},
        {"tap:t,mac=01:00:5e:00:00:01", "multicast"},
        {"tap:t,mac=00:00:00:00:00:00", "zero"},
        {"tap:t,tso=maybe", "on or off"},
        {"tap:t,fd=3", "like mtu=1500"},
        {"tap:t,fd=-1,mtu=1500", "number of a descriptor"},
        {"tap:t,txqueuelen=10", "behind fd="},
        {"tap:t,fd=3,mtu=1500,txqueuelen=0", "1 or more frames"},
        {"tap:t,tso=on,csum=off", "needs sg and csum"},
        {"tap:t,delay=11", "needs a unit"},
        {"tap:t,delay=-1ms", "needs a unit"},
        {"tap:t,delay=61s", "at most 60s"},
        {"tap:t,delay=18446744074s", "at most 60s"},
        {"tap:t,rate=100", "bits a second"},
        {"tap:t,rate=100MB/s", "bits a second"},
        {"tap:t,rate=100mbps", "bits a second"},
        {"tap:t,rate=1M,queue=100", "bytes"},
        {"tap:t,queue=1M", "rate=100M"},
        {"tap:t,loss=0.01", "percent sign"},
        {"tap:t,loss=101%", "100%"},
        {"tap:t,loss=0.00001%", "0.0001%"},
        {"tap:t,loss=0,5%", "no option '5%'"},
        {"tap:t,seed=18446744073709551616", "64 bits"},
        {"tap:t,mtu=1279,addr=2001:db8::1/64", "1280"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void limits_hold_to_the_byte(void **state)
{
    char text[SPEC_LENGTH_MAX + 2];
    (void)state;
    snprintf(text, sizeof text, "ring:%0*d", SPEC_NAME_MAX, 0);
    assert_int_equal(strlen(parsed(text).name), SPEC_NAME_MAX);
    snprintf(text, sizeof text, "ring:%0*d", SPEC_NAME_MAX + 1, 0);
    assert_refused(text, "shorten it to 107");
    snprintf(text, sizeof text, "%-*s", SPEC_LENGTH_MAX, "tap:t");
    assert_string_equal(parsed(text).name, "t");
    snprintf(text, sizeof text, "%-*s", SPEC_LENGTH_MAX + 1, "tap:t");
    assert_refused(text, "too long");
    snprintf(text, sizeof text, "tap:t,addr=%01000d/24", 0);
    assert_refused(text, "write it like addr=");

    int length = snprintf(text, sizeof text, "tap:t");
    for (int i = 1; i <= SPEC_ADDRESSES_MAX + 1; i++) {
        assert_int_equal(parsed(text).address_count, i - 1);
        length += snprintf(text + length, sizeof text - (size_t)length, ",addr=192.0.2.%d/24", i);
    }
    assert_refused(text, "at most");
}

static void addresses_of_both_families_share_one_form(void **state)
{
    static const char longest[] = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    struct sheaf_address address;
    (void)state;
    assert_int_equal(sheaf_address_parse("192.0.2.1", &address), 0);
    assert_memory_equal(address.bytes, "\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\2\1", 16);
    assert_int_equal(sheaf_address_parse(longest, &address), 0);
    assert_int_equal(sheaf_address_parse("2001:db8::g", &address), -EINVAL);
    assert_int_equal(sheaf_address_parse("", &address), -EINVAL);
    assert_address(&address, longest);
    assert_address(&(struct sheaf_address){0}, "::");
}

static void a_xen_link_is_named_by_a_number(void **state)
{
    const struct spec back = parsed(" Xen-Back : 32751 ,guest-mac=00:16:3e:00:00:07");
    (void)state;
    assert_int_equal(back.kind, SPEC_XEN_BACK);
    assert_int_equal(back.number, 32751);
    assert_true(back.has_guest_mac && back.guest_mac.bytes[5] == 7 && !back.settings.mac.bytes[5]);
    assert_int_equal(parsed("xen-front:0").kind, SPEC_XEN_FRONT);
    assert_refused("xen-back:guest", "xl domid");
    assert_refused("xen-back:32752", "not a domain number");
    assert_refused("xen-back:", "needs a domain number");
    assert_refused("xen-front:-1", "not a device number");
    assert_refused("xen-front:0,guest-mac=00:16:3e:00:00:07", "no option 'guest-mac'");
    assert_refused("xen-back:1,listen", "no option 'listen'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bare_spec_has_every_offload_and_no_impairment),
        cmocka_unit_test(case_and_spaces_do_not_matter_outside_the_name),
        cmocka_unit_test(quantities_are_exact_up_to_their_limits),
        cmocka_unit_test(each_mistake_gets_its_cause_and_a_cure),
        cmocka_unit_test(a_xen_link_is_named_by_a_number),
        cmocka_unit_test(limits_hold_to_the_byte),
        cmocka_unit_test(addresses_of_both_families_share_one_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
