/* Measures the rate at which the path delivers data, as in the BBR draft's rate sampling. */
#include "tcp/recovery.h"

void tcp_stamp_burst(struct connection *connection, struct burst *burst)
{
    struct scoreboard *scoreboard = connection->scoreboard;
    struct sender *send = &connection->send;
    burst->sent = (struct send_stamp){
        .at = tcp_now(connection),
        .delivered = send->delivered,
        .delivered_at = scoreboard->delivered_at,
        .first_sent_at = scoreboard->first_sent_at,
        .order = scoreboard->next_order++,
        .app_limited = send->app_limited_until != 0,
    };
    scoreboard->prr_out += burst_length(burst);
    send->sent_at = tcp_now(connection);
}

/* The interval is the longer of the time that the data took to send and to be acknowledged. */
void tcp_sample_delivery(struct connection *connection, const struct ack_info *info,
                         struct ack_sample *sample)
{
    struct sender *send = &connection->send;
    struct scoreboard *scoreboard = connection->scoreboard;
    const struct send_stamp *newest = &info->newest;
    const uint64_t now = tcp_now(connection);
    send->delivered += info->delivered;
    scoreboard->delivered_at = now;
    if (send->delivered > send->app_limited_until)
        send->app_limited_until = 0;
    if (!info->has_newest)
        return;
    scoreboard->first_sent_at = newest->at;
    sample->app_limited = newest->app_limited;
    sample->starts_round = newest->delivered >= send->round_ends;
    if (sample->starts_round)
        send->round_ends = send->delivered;
    const uint64_t interval = MAX(newest->at - newest->first_sent_at, now - newest->delivered_at);
    if (interval && interval >= connection->rtt.min)
        sample->rate = MIN(send->delivered - newest->delivered, UINT32_MAX) * SECOND / interval;
    /* A sample that the application has limited counts only if it is higher. */
    const uint32_t rate = (uint32_t)MIN(sample->rate / DELIVERY_RATE_UNIT, UINT32_MAX);
    if (rate && (!sample->app_limited || rate >= connection->delivery_rate)) {
        connection->delivery_rate = rate;
        send->rate_is_app_limited = sample->app_limited;
    }
}
