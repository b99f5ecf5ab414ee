/* Parses and executes the API's JSON requests, which follow those of slirp4netns. */
#ifndef GATEWAY_PORTS_API_REQUEST_H
#define GATEWAY_PORTS_API_REQUEST_H

#include "gateway/ports/port_table.h"

#define REQUEST_SIZE_MAX 4096

enum request_verb {
    REQUEST_ADD,
    REQUEST_LIST,
    REQUEST_REMOVE,
};

struct request {
    enum request_verb verb;
    struct port_mapping mapping; /* to add */
    int64_t id;                  /* to remove */
};

/* -EINVAL if it is invalid, or -EAGAIN if it may only be incomplete. Both fill `error`. */
int request_parse(const char *text, size_t length, const struct network *network,
                  enum api_dialect dialect, struct request *request, struct sheaf_error *error);

/* Each returns a reply of one line, without its end, for the caller to free; or NULL. */
char *request_execute(const struct request *request, enum api_dialect dialect, struct ports *ports);
char *request_refuse(const struct sheaf_error *error);

/* api.c serves the socket. Call this before the ports are freed. Accepts NULL. */
void api_close(struct api *api);

#endif
