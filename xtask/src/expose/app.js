// An ordinary Express app, with no handling of signals. The lane fills in `fault`.
const express = require("express");

const fault = "FAULT";
if (fault === "Exits") throw new Error("no such setting");

const page = (request, response) =>
  response
    .status(fault === "Answers500" ? 500 : 200)
    .json({ version: process.env.UPKEEP_VERSION, body: request.body ?? "" });

express()
  .get("/healthz", (_, response) => response.send("ok"))
  .get("/smoke", (_, response) => response.sendStatus(fault === "FailsVerify" ? 500 : 200))
  .get("/", page)
  .get("/slow", (request, response) => setTimeout(page, 500, request, response))
  .post("/echo", express.text(), page)
  .listen(process.env.PORT, "127.0.0.1");
