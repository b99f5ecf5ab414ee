/* Bare IP packets get an Ethernet header here, so that all frames can share one pcap file. */
#include "sim/capture.h"

#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>

#include "wire/byte_order.h"

#define FRAME_MAX (ETHERNET_SIZE + 65535 + 40)

struct capture {
    pcap_t *pcap;
    pcap_dumper_t *dumper;
    bool failed;
    uint8_t bytes[FRAME_MAX];
};

struct capture *capture_open(const char *path)
{
    struct capture *capture = must_have(calloc(1, sizeof *capture));
    capture->pcap = must_have(
        pcap_open_dead_with_tstamp_precision(DLT_EN10MB, FRAME_MAX, PCAP_TSTAMP_PRECISION_NANO));
    capture->dumper = pcap_dump_open(capture->pcap, path);
    if (capture->dumper)
        return capture;
    fprintf(stderr, "sheaf-sim: %s\n", pcap_geterr(capture->pcap));
    pcap_close(capture->pcap);
    free(capture);
    return NULL;
}

void capture_frame(struct capture *capture, uint64_t time, const struct frame *frame)
{
    const size_t missing = ETHERNET_SIZE - frame->layout.ip;
    memset(capture->bytes, 0, ETHERNET_SIZE);
    store16(capture->bytes + 12, frame->layout.version == 4 ? 0x0800 : 0x86dd);
    memcpy(capture->bytes + missing, frame->bytes, frame->length);
    time -= WORLD_START;
    const struct pcap_pkthdr header = {
        .ts = {.tv_sec = (time_t)(time / SECOND), .tv_usec = (suseconds_t)(time % SECOND)},
        .caplen = (uint32_t)(missing + frame->length),
        .len = (uint32_t)(missing + frame->length),
    };
    pcap_dump((u_char *)capture->dumper, &header, capture->bytes);
    /* The seed may be about to crash. */
    capture->failed |= pcap_dump_flush(capture->dumper) != 0;
}

bool capture_close(struct capture *capture)
{
    const bool written = !capture->failed;
    if (!written)
        fputs("sheaf-sim: the capture could not be written in full\n", stderr);
    pcap_dump_close(capture->dumper);
    pcap_close(capture->pcap);
    free(capture);
    return written;
}
