#include "capture/pcap_writer.h"

#include <errno.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <time.h>

#include "os/dynamic_library.h"

struct pcap_writer {
    FUNCTION(pcap_open_dead_with_tstamp_precision);
    FUNCTION(pcap_close);
    FUNCTION(pcap_dump_fopen);
    FUNCTION(pcap_dump);
    FUNCTION(pcap_dump_close);
    pcap_dumper_t *dumper;
};

static bool load_all(struct pcap_writer *writer)
{
    void *library = dlopen(LIBPCAP_SONAME, RTLD_NOW);
    return library && LOAD(library, writer, pcap_open_dead_with_tstamp_precision) &&
           LOAD(library, writer, pcap_close) && LOAD(library, writer, pcap_dump_fopen) &&
           LOAD(library, writer, pcap_dump) && LOAD(library, writer, pcap_dump_close);
}

static bool start(struct pcap_writer *writer, FILE *stream, bool bare_ip)
{
    pcap_t *handle = writer->pcap_open_dead_with_tstamp_precision(
        bare_ip ? DLT_RAW : DLT_EN10MB, CAPTURE_FRAME_MAX, PCAP_TSTAMP_PRECISION_NANO);
    if (!handle)
        return false;
    writer->dumper = writer->pcap_dump_fopen(handle, stream);
    writer->pcap_close(handle);
    return writer->dumper != NULL;
}

int pcap_writer_new(FILE *stream, bool bare_ip, struct pcap_writer **writer,
                    struct sheaf_error *error)
{
    struct pcap_writer *made = calloc(1, sizeof *made);
    int result = 0;
    if (made && !load_all(made))
        result = error_set(error, -ELIBACC, "a capture needs libpcap: %s; install it", dlerror());
    else if (!made || !start(made, stream, bare_ip))
        result = error_set(error, -ENOMEM, "there is no memory for a capture");
    if (result == 0) {
        *writer = made;
        return 0;
    }
    free(made);
    fclose(stream);
    return result;
}

void pcap_writer_free(struct pcap_writer *writer)
{
    if (writer)
        writer->pcap_dump_close(writer->dumper);
    free(writer);
}

void pcap_writer_write(struct pcap_writer *writer, const uint8_t *frame, size_t length)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    /* At the precision that was asked for, the field of microseconds holds nanoseconds. */
    const struct pcap_pkthdr header = {
        .ts = {now.tv_sec, now.tv_nsec}, .caplen = (uint32_t)length, .len = (uint32_t)length};
    writer->pcap_dump((u_char *)writer->dumper, &header, frame);
}
