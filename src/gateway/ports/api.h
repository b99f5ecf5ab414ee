/* The API socket, through which the gateway's own user changes the published ports. */
#ifndef GATEWAY_PORTS_API_H
#define GATEWAY_PORTS_API_H

#include "gateway/ports/api_request.h"

struct api;

int api_open(struct gateway *gateway, struct ports *ports, const char *path,
             enum api_dialect dialect, struct api **api, struct sheaf_error *error);

/* Before the ports are freed. Copes with NULL. */
void api_close(struct api *api);

#endif
