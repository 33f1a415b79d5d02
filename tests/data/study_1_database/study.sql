BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'dqn Paying');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'canter','{"format": 1, "algorithm": "dqn", "steps": 128, "n_envs": 8, "normalize": {"observations": true, "rewards": false}, "clip_observations": 10.0, "clip_rewards": 10.0, "action_masks": null, "advisers": [], "eval_episodes": 2, "net_arch": [128, 128], "activation_fn": "relu", "layer_norm": false, "heads": null, "encoder": "auto", "network": null, "gamma": 0.99, "learning_rate": {"start": 0.001, "end": 0.0001, "steps": null}, "buffer_size": 100000, "learning_starts": 1000, "batch_size": 128, "tau": 1.0, "train_freq": 4, "gradient_steps": 8, "n_steps": 3, "replay": {"kind": "uniform"}, "target_update_interval": 500, "exploration_fraction": 0.2, "exploration_initial_eps": 1.0, "exploration_final_eps": 0.05, "max_grad_norm": 10.0, "adam_eps": 1e-08, "initial_value": 0.0, "double": true, "dueling": false, "n_quantiles": null, "env": {"id": "tests.probes:Paying", "kwargs": {}, "eval_kwargs": {}, "initializer": null, "max_episode_steps": null, "wrappers": ["tests.algorithms.small:FiveLevels"], "filter_keys": null, "grayscale": false, "resize": null, "flatten": false, "frame_stack": null, "time_feature": false, "clip_actions": false, "rescale_actions": false, "reward_scale": 1.0, "monitor_keys": [], "digest": "7f349f7284f46078"}, "eval_env": null, "seed": 0, "seeds": 1, "space": {}, "evaluations": 2, "compiled": false}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_intermediate_values" VALUES(1,1,1,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,1,2,0.0,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(3,2,1,5.48813503927324752851e-01,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(4,2,2,5.48813503927324752851e-01,'FINITE');
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,2,'pay',5.48813503927324752851e-01,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0, "high": 1.0, "log": false}}');
INSERT INTO "trial_params" VALUES(2,3,'pay',7.1518936637241947718e-01,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0, "high": 1.0, "log": false}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_system_attributes" VALUES(1,1,'fixed_params','{}');
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'first','true');
INSERT INTO "trial_user_attributes" VALUES(2,1,'owner','"e3fa601255c0eeec"');
INSERT INTO "trial_user_attributes" VALUES(3,1,'changes','{}');
INSERT INTO "trial_user_attributes" VALUES(4,1,'scores','[0.0]');
INSERT INTO "trial_user_attributes" VALUES(5,1,'steps','128');
INSERT INTO "trial_user_attributes" VALUES(6,2,'owner','"e3fa601255c0eeec"');
INSERT INTO "trial_user_attributes" VALUES(7,2,'changes','{"env.kwargs.pay": 0.5488135039273248}');
INSERT INTO "trial_user_attributes" VALUES(8,2,'scores','[0.5488135039273248]');
INSERT INTO "trial_user_attributes" VALUES(9,2,'steps','128');
INSERT INTO "trial_user_attributes" VALUES(10,3,'owner','"e3fa601255c0eeec"');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,0.0,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,5.48813503927324752851e-01,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-08 15:27:50.755612','2027-01-08 15:27:52.196379');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-08 15:27:52.208154','2027-01-08 15:27:53.465811');
INSERT INTO "trials" VALUES(3,2,1,'RUNNING','2027-01-08 15:27:53.475776',NULL);
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
