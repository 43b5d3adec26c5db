export default {
  // Two dev servers cannot share a cache, and an isolated run starts a second server.
  cacheDir: process.env.UPKEEP_DATA,
  server: { proxy: { "/api": `http://127.0.0.1:${process.env.UPKEEP_PORT_API}` } },
};
