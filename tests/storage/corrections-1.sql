BEGIN TRANSACTION;
CREATE TABLE correction (
        hash TEXT, path BLOB, labels TEXT, among INTEGER REFERENCES list, are_tags INTEGER,
        source TEXT, time INTEGER, PRIMARY KEY (hash, time, among)
    );
INSERT INTO "correction" VALUES('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa',X'2F70686F746F732F636166E92E6A7067','["d\u00f6g"]',1,0,'review',1);
INSERT INTO "correction" VALUES('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb',X'2F70686F746F732F622E6A7067','[]',1,0,'sorted folder',2);
INSERT INTO "correction" VALUES('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa',X'2F70686F746F732F612E6A7067','["ball", "grass"]',2,1,'table',3);
CREATE TABLE list (id INTEGER PRIMARY KEY, labels TEXT UNIQUE);
INSERT INTO "list" VALUES(1,'["cat", "d\u00f6g"]');
INSERT INTO "list" VALUES(2,'[]');
COMMIT;
PRAGMA user_version = 1;
