"""Applies each file in ./migrations once, in the order of their names."""

from os import environ as env
from pathlib import Path

from pg8000.native import Connection

with Connection(env["PGUSER"], env["PGHOST"], env["PGDATABASE"], int(env["PGPORT"])) as db:
    db.run("create table if not exists migrations (name text primary key)")
    for file in sorted(Path("migrations").glob("*.sql")):
        db.run("begin")
        if db.run("insert into migrations values (:name) on conflict do nothing returning name", name=file.name):
            db.run(file.read_text())
            print("applied", file.name)
        db.run("commit")
