"""Stores notes, and queues each one for the worker."""

import os

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from pg8000.native import Connection
from redis import Redis

app = FastAPI()
queue = Redis.from_url(os.environ["REDIS_URL"])


def query(sql, **parameters):
    env = os.environ
    with Connection(env["PGUSER"], env["PGHOST"], env["PGDATABASE"], int(env["PGPORT"])) as db:
        rows = db.run(sql, **parameters)
        return [dict(zip((column["name"] for column in db.columns), row)) for row in rows]


def store(text):
    [note] = query("insert into notes (text) values (:text) returning *", text=text)
    queue.rpush("notes", note["id"])
    return note


@app.get("/api/about")
def about():
    return {"title": os.environ.get("TITLE", "Notes")}


@app.get("/api/notes")
def list_notes():
    return query("select * from notes order by id")


@app.post("/api/notes")
async def add_note(request: Request):
    return await run_in_threadpool(store, (await request.body()).decode())
