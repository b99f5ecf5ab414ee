// node cluster.js PORT: two workers answer each request with their number and its body.
const cluster = require("node:cluster");
const http = require("node:http");

if (cluster.isPrimary) {
    let listening = 0;
    cluster.on("listening", () => ++listening === 2 && console.log("ready"));
    cluster.on("exit", (worker, status) => (process.exitCode ||= status ?? 1));
    process.on("SIGTERM", () => cluster.disconnect());
    cluster.fork();
    cluster.fork();
} else {
    http.createServer((request, response) => {
        const parts = [];
        request.on("data", (part) => parts.push(part));
        request.on("end", () => {
            response.setHeader("Worker", cluster.worker.id);
            response.end(Buffer.concat(parts));
        });
    }).listen(Number(process.argv[2]));
}
