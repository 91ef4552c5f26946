"""Jobs on disk: each one's plan, how it stands, and what each step gave. No environment is here."""

from collections.abc import Sequence

from ...bus import codec
from ...bus.contracts.jobs import Step, Summary
from ...bus.system.database import Database
from .rules.plan import Plan
from .rules.progress import JobProgress, Progress, TaskProgress
from .steps.site import Site

_MIGRATIONS = [
    """
    CREATE TABLE jobs (id TEXT PRIMARY KEY, site BLOB NOT NULL, progress BLOB NOT NULL, ending BLOB);
    CREATE TABLE plans (job TEXT PRIMARY KEY, plan BLOB NOT NULL);
    CREATE TABLE tasks (job TEXT NOT NULL, name TEXT NOT NULL, progress BLOB NOT NULL, PRIMARY KEY (job, name));
    CREATE TABLE steps (job TEXT NOT NULL, task TEXT NOT NULL, step BLOB NOT NULL);
    CREATE INDEX steps_by_task ON steps (job, task);
    CREATE TABLE commands (job TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (job, key))
    """
]
OWN = ""  # in place of a task's name, for the job's own steps


class JobStore:
    """Raises Fault if the file cannot be used."""

    def __init__(self) -> None:
        self._db = Database("jobs.db", _MIGRATIONS)
        with self._db.reading() as db:
            rows = db.execute("SELECT id, site, ending FROM jobs ORDER BY rowid").fetchall()
        self.sites: dict[str, Site] = {id: codec.decode(site, Site) for id, site, _ in rows}
        self.endings: dict[str, Summary] = {
            id: codec.decode(ending, Summary) for id, _, ending in rows if ending
        }

    def add(self, site: Site, plan: Plan, progress: Progress) -> None:
        with self._db.writing() as db:
            db.execute(
                "INSERT INTO jobs VALUES (?, ?, ?, NULL)",
                (site.id, codec.dumps(site), codec.dumps(progress.job)),
            )
            db.execute("INSERT INTO plans VALUES (?, ?)", (site.id, codec.dumps(plan)))
            rows = ((site.id, name, codec.dumps(now)) for name, now in progress.tasks.items())
            db.executemany("INSERT INTO tasks VALUES (?, ?, ?)", rows)
        self.sites[site.id] = site

    def load(self, id: str) -> tuple[Plan, Progress]:
        with self._db.reading() as db:
            query = "SELECT plan, progress FROM jobs JOIN plans ON job = id WHERE id = ?"
            plan, job = db.execute(query, (id,)).fetchone()
            rows = db.execute("SELECT name, progress FROM tasks WHERE job = ? ORDER BY rowid", (id,))
            tasks = {name: codec.decode(now, TaskProgress) for name, now in rows}
        return codec.decode(plan, Plan), Progress(codec.decode(job, JobProgress), tasks)

    def save(
        self,
        id: str,
        job: JobProgress,
        tasks: dict[str, TaskProgress],
        steps: Sequence[tuple[str, Step]],
        key: str,
        ending: Summary | None,
    ) -> None:
        """All or none. `tasks` are those that have changed, and `key` is that of the command which changed them."""
        with self._db.writing() as db:
            row = (codec.dumps(job), ending and codec.dumps(ending), id)
            db.execute("UPDATE jobs SET progress = ?, ending = ? WHERE id = ?", row)
            changed = ((codec.dumps(now), id, name) for name, now in tasks.items())
            db.executemany("UPDATE tasks SET progress = ? WHERE job = ? AND name = ?", changed)
            db.executemany(
                "INSERT INTO steps VALUES (?, ?, ?)", ((id, task, codec.dumps(step)) for task, step in steps)
            )
            db.executemany("INSERT INTO commands VALUES (?, ?)", [(id, key)] * bool(key))
        self.endings.pop(id, None)
        if ending:
            self.endings[id] = ending

    def has_obeyed(self, id: str, key: str) -> bool:
        with self._db.reading() as db:
            return bool(db.execute("SELECT 1 FROM commands WHERE job = ? AND key = ?", (id, key)).fetchone())

    def steps(self, id: str, task: str) -> list[Step]:
        with self._db.reading() as db:
            rows = db.execute("SELECT step FROM steps WHERE job = ? AND task = ? ORDER BY rowid", (id, task))
            return [codec.decode(step, Step) for (step,) in rows]

    def forget(self, id: str) -> None:
        with self._db.writing() as db:
            db.execute("DELETE FROM jobs WHERE id = ?", (id,))
            for table in ("plans", "tasks", "steps", "commands"):
                db.execute(f"DELETE FROM {table} WHERE job = ?", (id,))
        self.sites.pop(id, None)
        self.endings.pop(id, None)
