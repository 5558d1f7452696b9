# How Conway runs Litestream, both for a backup and for a standby. Conway sets the variables.
socket:
  enabled: true
  path: ${CONWAY_LITESTREAM_SOCKET}
logging:
  level: warn
  stderr: true
snapshot:
  interval: 24h
  retention: ${CONWAY_RETENTION} # a week for a backup, a day for a standby
dbs:
  - path: ${CONWAY_DB}
    meta-path: ${CONWAY_LITESTREAM_META}
    replica:
      url: ${CONWAY_REPLICA}
      sync-interval: 1s
      # For sftp:// only.
      key-path: ${CONWAY_REPLICA_KEY}
      host-key: ${CONWAY_REPLICA_HOST_KEY}
