"""Counts the words of each note that the API queues. It logs JSON lines."""

import json
from os import environ as env

from pg8000.native import Connection
from redis import Redis


def log(message, **fields):
    print(json.dumps({"level": "info", "msg": message, **fields}))


queue = Redis.from_url(env["REDIS_URL"], socket_timeout=None)
db = Connection(env["PGUSER"], env["PGHOST"], env["PGDATABASE"], int(env["PGPORT"]))
log("waiting for notes")
while True:
    note = int(queue.blpop("notes")[1])
    for [text] in db.run("select text from notes where id = :note", note=note):
        words = len(text.split())
        db.run("update notes set words = :words where id = :note", words=words, note=note)
        log("counted", note=note, words=words)
