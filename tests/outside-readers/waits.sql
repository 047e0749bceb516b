-- What the tasks of record_waits do.
SELECT task, state, waker, dur > 9e6 FROM wait ORDER BY task, ts
> parker|S|NULL|1
> parker|R|releaser|0
> parker|S|NULL|1
> parker|R|stranger|0
> releaser|D|NULL|1
> releaser|R|[interrupt]|0
> releaser|D|NULL|1
> releaser|R|[interrupt]|0
> releaser|D|NULL|1
> releaser|R|[interrupt]|0

-- Each leaves its own CPU for those waits.
SELECT DISTINCT task, cpu, end_state FROM wait JOIN thread ON name = task JOIN sched USING (utid)
WHERE sched.ts + sched.dur = wait.ts ORDER BY task
> parker|0|S
> releaser|1|D

-- A flow leads from each wakeup into the call that has waited, as the task runs again.
SELECT call.name, departure.name GLOB 'wakes ' || task || '-*', arrival.name GLOB 'woken by *'
FROM flow JOIN slice departure ON departure.id = slice_out JOIN slice arrival ON arrival.id = slice_in
	JOIN slice call ON call.id = arrival.parent_id
	JOIN wait ON wait.ts = departure.ts AND wait.ts + wait.dur = arrival.ts
ORDER BY arrival.ts
> wl_sleep [workload]|1|1
> wl_sleep [workload]|1|1
> wl_sleep [workload]|1|1
> wl_park [workload]|1|1
> wl_park [workload]|1|1

SELECT count(*) FROM slice WHERE name = 'wl_sleep [workload]' AND dur BETWEEN 20e6 AND 30e6
> 3
