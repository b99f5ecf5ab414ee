/* The API socket, through which the gateway's own user changes the published ports. */
#ifndef GATEWAY_PORTS_API_H
#define GATEWAY_PORTS_API_H

struct api;

/* Before the ports are freed. Copes with NULL. */
void api_close(struct api *api);

#endif
