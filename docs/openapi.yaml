openapi: 3.0.3
info:
  title: The bqtune daemon
  version: "1"
  description: >-
    Tuning jobs, microbenchmarks and their results; see daemon.md. Requests on the Unix socket need
    no token. An unknown, empty or repeated parameter is refused with 400, as is an unknown op,
    format or activation, and a connection past the limit with 503, unless it asks for /healthz or
    /metrics, or cancels a job.
servers:
  - url: http://127.0.0.1:8470
security:
  - token: []
  - {}
paths:
  /v1/jobs:
    post:
      operationId: submitJob
      summary: Queue a job. It is on the disk before the answer is sent.
      parameters:
        - {name: kind, in: query, schema: {type: string, enum: [tune, bench], default: tune}}
        - {name: device, in: query, schema: {type: string}, description: In place of the config's.}
        - {name: budget, in: query, schema: {type: string}, example: 10m, description: For tune.}
        - {name: compare, in: query, schema: {type: string, default: roofline},
           description: "For bench: none, or some of default, dequant, resident, roofline and host."}
      requestBody:
        required: true
        description: A config or a miss log, of up to 1 MiB. The content type is ignored.
        content:
          application/yaml:
            schema: {type: string}
            example: "workloads: {format: nvfp4, shapes: {n: 4096, k: 4096}, tokens: 16}"
      responses:
        "202":
          description: The job was queued.
          headers:
            Location: {schema: {type: string}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Job"}
        "413": {$ref: "#/components/responses/Error"}
        "422": {$ref: "#/components/responses/NoDevice"}
        "429": {$ref: "#/components/responses/QueueFull"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listJobs
      summary: List jobs, the latest first.
      parameters:
        - {name: state, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {name: before, in: query, schema: {type: integer, minimum: 1}, description: Only lower ids.}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
      responses:
        "200":
          description: The jobs.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/BriefJob"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/jobs/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer, minimum: 1}}
    get:
      operationId: getJob
      summary: Follow a job.
      parameters:
        - {name: wait, in: query, schema: {type: integer, minimum: 1, maximum: 60},
           description: Hold the answer until the job ends or this many seconds pass.}
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: cancelJob
      summary: Cancel a job. What it has measured is kept.
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "409": {$ref: "#/components/responses/Ended"}
        default: {$ref: "#/components/responses/Error"}
  /v1/best:
    get:
      operationId: getBest
      summary: Rows of the database's `best` view.
      parameters:
        - {name: device, in: query, schema: {type: string},
           description: "A device such as cuda:0, a back end, a device_id, or words of a name."}
        - {name: timing, in: query, schema: {type: string}, example: "graph,cold"}
        - {name: op, in: query, schema: {type: string}}
        - {name: format, in: query, schema: {type: string}, example: nvfp4}
        - {name: activation, in: query, schema: {type: string}}
        - {name: n, in: query, schema: {$ref: "#/components/schemas/Extent"}}
        - {name: k, in: query, schema: {$ref: "#/components/schemas/Extent"}}
        - {name: tokens, in: query, schema: {$ref: "#/components/schemas/Extent"},
           description: One of the tuned counts.}
      responses:
        "200":
          description: The rows that match, perhaps none. database.md lists their columns.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Rows"}
        default: {$ref: "#/components/responses/Error"}
  /v1/table:
    get:
      operationId: getTable
      summary: A dispatch table, as `bqtune export` writes it. 404 if there is none; 400 if several fit.
      parameters:
        - {name: format, in: query, schema: {type: string, enum: [header, json], default: header}}
        - {name: name, in: query, schema: {type: string}, description: By default the latest run's.}
        - {name: device, in: query, schema: {type: string}}
        - {name: timing, in: query, schema: {type: string}}
        - {name: environment, in: query, schema: {type: string}}
        - {name: If-None-Match, in: header, schema: {type: string}}
      responses:
        "200":
          description: The table.
          headers:
            ETag: {schema: {type: string}}
          content:
            text/plain:
              schema: {type: string}
            application/json:
              schema: {type: object}
        "304": {description: The caller already has these bytes.}
        default: {$ref: "#/components/responses/Error"}
  /v1/devices:
    get:
      operationId: listDevices
      summary: The devices that take jobs.
      responses:
        "200":
          description: The devices.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Device"}}
        default: {$ref: "#/components/responses/Error"}
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the daemon answers, and can read its jobs.
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema:
                type: object
                required: [status, version]
                properties:
                  status: {type: string, enum: [ok]}
                  version: {type: string}
        default: {$ref: "#/components/responses/Error"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus.
      responses:
        "200":
          description: In the text format.
          content:
            text/plain:
              schema: {type: string}
        default: {$ref: "#/components/responses/Error"}
  /:
    get:
      operationId: getReport
      summary: The report.
      security:
        - token: []
        - browser: []
        - {}
      responses:
        "200":
          description: The page that `bqtune report` writes.
          content:
            text/html:
              schema: {type: string}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
    browser: {type: http, scheme: basic, description: "Any name, with the token as the password."}
  responses:
    Job:
      description: The job.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Job"}
    Error:
      description: The request was refused, or failed.
      content: &error
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {type: string}
    NoDevice: {description: The daemon has no such device., content: *error}
    QueueFull: {description: The queue is full. Retry-After says when to try again., content: *error}
    Ended: {description: The job is already done or failed., content: *error}
  schemas:
    Extent: {type: integer, minimum: 1, maximum: 1073741824}
    Rows: {type: array, items: {type: object}}
    State: {type: string, enum: [queued, waiting, running, done, failed, cancelled]}
    BriefJob:
      type: object
      required: [id, kind, state, device, origin, created, attempts]
      properties:
        id: {type: integer}
        kind: {type: string, enum: [tune, bench, drift]}
        state: {$ref: "#/components/schemas/State"}
        device: {type: string}
        name: {type: string, nullable: true}
        origin: {type: string, enum: [client, misses, schedule]}
        created: {type: string, format: date-time}
        started: {type: string, format: date-time, nullable: true}
        finished: {type: string, format: date-time, nullable: true}
        attempts: {type: integer, description: More than 1 if it was killed and resumed.}
        drifted: {type: integer, nullable: true, description: The problems that a drift job flagged.}
        message: {type: string, nullable: true, description: Why it failed.}
    Job:
      allOf:
        - $ref: "#/components/schemas/BriefJob"
        - type: object
          properties:
            budget_s: {type: number, nullable: true, description: In place of the config's.}
            compare: {type: string, nullable: true}
            config: {type: string, nullable: true}
            output: {type: string, nullable: true, description: A tuning run's summary.}
            log: {type: string, nullable: true, description: Progress and warnings; the last 64 KiB.}
            result:
              type: array
              items: {type: object}
              nullable: true
              description: The rows of `bqtune bench`, or for drift those of `bqtune compare`.
    Device:
      type: object
      required: [device, name, state, job, warm]
      properties:
        device: {type: string, example: "cuda:0"}
        name: {type: string}
        target: {type: string}
        units: {type: integer}
        memory_bytes: {type: integer}
        driver: {type: string}
        compiler: {type: string}
        state: {type: string, enum: [idle, waiting, running]}
        job: {type: integer, nullable: true}
        warm: {type: boolean, description: Whether a worker holds the device open.}
