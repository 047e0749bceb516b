-- Perfetto has found no error and no loss.
SELECT name, value FROM stats WHERE severity != 'info' AND value > 0

-- Each thread has its name, and is there once.
SELECT tid FROM thread GROUP BY tid HAVING count(*) > 1 OR count(name) = 0

-- A CPU is never blank, which would look like idle, but for the moment of a switch.
SELECT cpu, ts FROM (
	SELECT cpu, ts, ts - lag(ts + dur, 1, trace_start()) OVER (PARTITION BY cpu ORDER BY ts) AS gap FROM sched
) WHERE gap NOT BETWEEN 0 AND 20000

SELECT cpu FROM sched GROUP BY cpu HAVING sum(dur = -1) != 1

-- No call begins in a task that is blocked, once it has left its CPU.
SELECT slice.name FROM thread_state state JOIN thread_track track USING (utid) JOIN slice ON track_id = track.id
WHERE state IN ('S', 'D') AND slice.ts > state.ts + 20000 AND slice.ts < state.ts + state.dur

-- The states off the CPU inside the workload's waiting functions.
CREATE PERFETTO TABLE wait AS
SELECT slice.name AS call, state.ts, state.dur, state, thread.name AS task, waker.name AS waker
FROM slice JOIN thread_track track ON track.id = track_id JOIN thread USING (utid)
	JOIN thread_state state USING (utid) LEFT JOIN thread waker ON waker.utid = waker_utid
WHERE slice.name IN ('wl_park [workload]', 'wl_sleep [workload]') AND state != 'Running'
	AND state.ts BETWEEN slice.ts AND slice.ts + slice.dur

