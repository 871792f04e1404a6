-- A ledger of format 0003, as `sqlite3 ledger.sqlite .dump` prints it. Never edit this file.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE attempts (
	action TEXT NOT NULL, 
	target TEXT NOT NULL, 
	count INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (action, target)
);
INSERT INTO "attempts" VALUES('terminate','instance i-1',2,1800000000.25);
CREATE TABLE concerns (
	name TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	target TEXT NOT NULL, 
	why TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	needs_person BOOLEAN NOT NULL, 
	PRIMARY KEY (name, kind, target)
);
INSERT INTO "concerns" VALUES('pool-stopped','pool','sp','over quota',1800000000.25,1);
CREATE TABLE events (
	at DOUBLE NOT NULL, 
	action TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	target TEXT NOT NULL, 
	why TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	node TEXT, 
	job TEXT, 
	instance TEXT, 
	pool TEXT, 
	needs_person BOOLEAN NOT NULL, 
	facts JSON NOT NULL, 
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT
);
INSERT INTO "events" VALUES(1800000000.25,'interrupted','job','7_1','why','noted','detail','sp-1','7_1','i-1','sp',1,'{"nodes": 1}',1);
CREATE TABLE fleet_sizes (
	since DOUBLE NOT NULL, 
	nodes INTEGER NOT NULL, 
	open BOOLEAN NOT NULL, 
	PRIMARY KEY (since)
);
INSERT INTO "fleet_sizes" VALUES(1800000000.25,3,0);
CREATE TABLE incidents (
	id BIGINT NOT NULL, 
	node TEXT NOT NULL, 
	cause TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	failed_at DOUBLE NOT NULL, 
	noticed_at DOUBLE NOT NULL, 
	pool TEXT, 
	instance TEXT, 
	offering JSON NOT NULL, 
	gpus INTEGER NOT NULL, 
	idle_at DOUBLE, 
	lost_at DOUBLE, 
	returned_at DOUBLE, 
	closed_at DOUBLE, 
	ending TEXT, 
	failure_estimated BOOLEAN NOT NULL, 
	return_estimated BOOLEAN NOT NULL, 
	open BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "incidents" VALUES(1,'sp-1','reclaimed','preempted',1800000000.25,1800000002.25,'sp','i-1','["c7i.large", "subnet-1", "spot", ""]',4,1800000000.25,1800000000.25,1800000060.25,1800000060.25,'returned',0,0,0);
CREATE TABLE instances (
	provider TEXT NOT NULL, 
	id TEXT NOT NULL, 
	state TEXT NOT NULL, 
	launched_at DOUBLE NOT NULL, 
	recorded_at DOUBLE NOT NULL, 
	node TEXT, 
	pool TEXT, 
	token TEXT, 
	offering JSON NOT NULL, 
	address TEXT, 
	backs_node BOOLEAN NOT NULL, 
	up_at DOUBLE, 
	trouble TEXT, 
	missing_since DOUBLE, 
	orphan_since DOUBLE, 
	terminate_at DOUBLE, 
	ended_at DOUBLE, 
	end_reason TEXT, 
	open BOOLEAN NOT NULL, prices JSON, tallied_until DOUBLE, 
	PRIMARY KEY (provider, id)
);
INSERT INTO "instances" VALUES('aws','i-2','running',1800000001.25,1800000003.25,'sp-2','sp','t-1','["c7i.large", "subnet-1", "spot", ""]','192.0.2.2',1,1800000009.25,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL);
INSERT INTO "instances" VALUES('aws','i-1','terminated',1800000000.25,1800000003.25,'sp-1','sp','t-1','["c7i.large", "subnet-1", "spot", ""]','192.0.2.1',1,1800000009.25,'impaired',1800000010.25,1800000011.25,1800000012.25,1800000013.25,'preempted',0,NULL,NULL);
CREATE TABLE launches (
	token TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	nodes JSON NOT NULL, 
	offering JSON NOT NULL, 
	options JSON NOT NULL, 
	created_at DOUBLE NOT NULL, 
	sent_at DOUBLE NOT NULL, 
	answered_at DOUBLE, 
	outcome TEXT, 
	tries INTEGER NOT NULL, 
	open BOOLEAN NOT NULL, job TEXT, 
	PRIMARY KEY (token)
);
INSERT INTO "launches" VALUES('t-1','aws','sp','["sp-1", "sp-2"]','["c7i.large", "subnet-1", "spot", ""]','{"template": "compute"}',1800000000.25,1800000001.25,1800000002.25,'unknown',2,1,NULL);
CREATE TABLE leases (
	name TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	term INTEGER NOT NULL, 
	until DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE lost_runs (
	incident BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	run BIGINT NOT NULL, 
	raw_id TEXT NOT NULL, 
	user TEXT NOT NULL, 
	account TEXT NOT NULL, 
	nodes INTEGER NOT NULL, 
	started_at DOUBLE NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	counted BOOLEAN NOT NULL, 
	fate TEXT NOT NULL, 
	state TEXT NOT NULL, 
	restarted_at DOUBLE, 
	restarted_on TEXT, 
	told BOOLEAN NOT NULL, 
	open BOOLEAN NOT NULL, 
	PRIMARY KEY (incident, job, run)
);
INSERT INTO "lost_runs" VALUES(1,'7_1',0,'8','user1','physics',1,1799996400.25,1800000000.25,1,'restarted','',1800000006.25,'sp-40',0,0);
CREATE TABLE memos (
	topic TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	until DOUBLE, 
	text TEXT NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (topic, subject)
);
INSERT INTO "memos" VALUES('ignored','gpu1',1800000000.25,1800007200.25,'naïve ''quoted'' text','{"count": 1}');
CREATE TABLE repairs (
	kind TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	step TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	stepped_at DOUBLE NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (kind, subject)
);
INSERT INTO "repairs" VALUES('restart','7_1','requeue',1800000000.25,1800000001.25,'{"node": "sp-1", "restarts": {"7_1": 0}, "alone": true}');
CREATE TABLE runs (
	provider TEXT NOT NULL, 
	instance TEXT NOT NULL, 
	job TEXT NOT NULL, 
	restarts INTEGER NOT NULL, 
	user TEXT NOT NULL, 
	state TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	exit_code INTEGER, 
	open BOOLEAN NOT NULL, account TEXT, cpus DOUBLE, 
	PRIMARY KEY (provider, instance, job, restarts)
);
INSERT INTO "runs" VALUES('aws','i-2','7_1',1,'user1','RUNNING',1800000014.25,NULL,NULL,1,NULL,NULL);
INSERT INTO "runs" VALUES('aws','i-1','6',0,'user1','FAILED',1800000009.25,1800000010.25,3,0,NULL,NULL);
CREATE TABLE seen_runs (
	job TEXT NOT NULL, 
	run BIGINT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	raw_id TEXT NOT NULL, 
	user TEXT NOT NULL, 
	account TEXT NOT NULL, 
	nodes JSON NOT NULL, 
	ended_at DOUBLE, 
	noticed_at DOUBLE, 
	state TEXT NOT NULL, 
	PRIMARY KEY (job, run, started_at)
);
CREATE TABLE spendings (
	budget TEXT NOT NULL, 
	times JSON NOT NULL, 
	until DOUBLE NOT NULL, 
	PRIMARY KEY (budget)
);
INSERT INTO "spendings" VALUES('restarts of job 7_1','[1800000000.25, 1800000001.25]',1800003600.25);
CREATE TABLE writes (
	count BIGINT NOT NULL
);
INSERT INTO "writes" VALUES(1);
CREATE INDEX ix_launches_open ON launches (open);
CREATE INDEX ix_instances_node ON instances (node);
CREATE INDEX ix_instances_open ON instances (open);
CREATE INDEX ix_runs_open ON runs (open);
CREATE INDEX ix_runs_job ON runs (job);
CREATE INDEX ix_events_at ON events (at);
CREATE INDEX ix_events_instance ON events (instance);
CREATE INDEX ix_events_job ON events (job);
CREATE INDEX ix_events_node ON events (node);
CREATE INDEX ix_incidents_returned_at ON incidents (returned_at);
CREATE INDEX ix_incidents_instance ON incidents (instance);
CREATE INDEX ix_incidents_node ON incidents (node);
CREATE INDEX ix_incidents_failed_at ON incidents (failed_at);
CREATE INDEX ix_incidents_open ON incidents (open);
CREATE INDEX ix_lost_runs_ended_at ON lost_runs (ended_at);
CREATE INDEX ix_lost_runs_open ON lost_runs (open);
CREATE INDEX ix_lost_runs_raw_id ON lost_runs (raw_id);
CREATE INDEX ix_lost_runs_job ON lost_runs (job);
CREATE INDEX ix_fleet_sizes_open ON fleet_sizes (open);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',1);
COMMIT;
