openapi: 3.1.0
info:
  title: spamd
  version: "1"
  description: >
    Classify and learn over HTTP. A body is a raw message, unless its type is application/json.
    A client on a Unix socket that is not world-writable needs no token.
  license: {name: MIT, identifier: MIT}
paths:
  /v1/classify:
    post:
      operationId: classify
      summary: Score a message, a text or a batch of texts.
      security: [{}, {token: []}]
      parameters:
        - name: explain
          in: query
          description: Add the tokens behind each verdict. This needs the token.
          schema: {type: boolean}
        - name: recipient
          in: query
          description: Apply the corrections and sender lists of this address or user. This needs the token.
          schema: {type: string}
      requestBody:
        content:
          message/rfc822: {}
          application/json:
            schema:
              $ref: "#/components/schemas/Texts"
              properties:
                explain: {type: boolean}
                recipient: {type: string}
      responses:
        "200":
          description: One result, or for `texts` one for each, in order.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Result"
                  - type: object
                    required: [results]
                    additionalProperties: false
                    properties:
                      results: {type: array, items: {$ref: "#/components/schemas/Result"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/learn:
    post:
      operationId: learn
      summary: Store a correction. It is on disk when this answers, and served within 2 seconds.
      security: [{token: []}]
      parameters:
        - name: class
          in: query
          description: The correct class. It is required, here or in the JSON.
          schema: {type: string}
        - name: user
          in: query
          description: >
            Whose correction it is. It applies to their mail alone, within a daily limit.
            With no user it is the administrator's, and applies to everyone.
          schema: {type: string}
      requestBody:
        content:
          message/rfc822: {}
          application/json:
            schema:
              $ref: "#/components/schemas/Texts"
              properties:
                class: {type: string}
                user: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /v1/forget:
    post:
      operationId: forget
      summary: Remove a label from a message or texts. A label beneath it applies again.
      security: [{token: []}]
      parameters:
        - name: user
          in: query
          description: Whose label to remove. With no user, it is the administrator's latest.
          schema: {type: string}
      requestBody:
        content:
          message/rfc822: {}
          application/json:
            schema:
              $ref: "#/components/schemas/Texts"
              properties:
                user: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /v1/model:
    get:
      operationId: model
      summary: Describe the served model.
      security: [{}, {token: []}]
      responses:
        "200":
          description: The model.
          content:
            application/json:
              schema:
                type: object
                required:
                  - id
                  - created
                  - preset
                  - starter
                  - samples
                  - unwanted
                  - spam_threshold
                  - ham_threshold
                  - thresholds
                  - held_out
                additionalProperties: false
                properties:
                  id: {type: string}
                  created: {type: number, description: Seconds since 1970.}
                  preset: {type: string}
                  starter: {type: boolean, description: The starter model is blended into it.}
                  samples: {type: object, additionalProperties: {type: integer}}
                  unwanted: {type: array, items: {type: string}}
                  spam_threshold: {type: number}
                  ham_threshold: {type: number}
                  thresholds:
                    description: The same two values.
                    type: object
                    properties: {ham: {type: number}, spam: {type: number}}
                  held_out:
                    description: Metrics on held-out samples, or null if there are none.
                    type: [object, "null"]
                    properties:
                      count: {type: integer}
                      error: {type: number, description: The fraction misclassified.}
                      log_loss: {type: number}
                      rank_error: {type: [number, "null"], description: 1-AUC.}
                  top_tokens:
                    description: By class. Present only with the token.
                    type: object
                    additionalProperties: {$ref: "#/components/schemas/Tokens"}
        default: {$ref: "#/components/responses/Error"}
  /v1/senders:
    get:
      operationId: listSenders
      summary: List one page of the sender lists, ordered by pattern.
      security: [{token: []}]
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Action"
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/Domain"
        - {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses:
        "200":
          description: The entries of every scope, unless `user` or `domain` selects one.
          content:
            application/json:
              schema:
                type: object
                required: [entries, total]
                additionalProperties: false
                properties:
                  entries: {type: array, items: {$ref: "#/components/schemas/SenderEntry"}}
                  total: {type: integer, description: On all pages.}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: addSender
      summary: Add an entry, or replace that of its pattern and scope. It is served within 2 seconds.
      description: The fields may also be in the query string.
      security: [{token: []}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [action, pattern]
              properties:
                action: {enum: [allow, block]}
                pattern: {type: string, description: "An address, or a domain with its subdomains."}
                user: {type: string}
                domain: {type: string}
                unverified: {type: boolean, description: Allow without a DKIM signature.}
      responses:
        "200":
          description: The entry, as stored.
          content: {application/json: {schema: {$ref: "#/components/schemas/SenderEntry"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeSender
      summary: Remove an entry. The status is 404 if there is none.
      security: [{token: []}]
      parameters:
        - {name: pattern, in: query, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/Domain"
      responses:
        "200":
          description: Removed.
          content:
            application/json:
              schema: {type: object, required: [removed], properties: {removed: {type: integer}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/senders/import:
    post:
      operationId: importSenders
      summary: Add the entries of a plain, CSV or SpamAssassin file of up to 32 MB.
      description: "`action`, `user`, `domain` and `unverified` apply to the lines that state none."
      security: [{token: []}]
      parameters:
        - $ref: "#/components/parameters/Action"
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/Domain"
        - {name: unverified, in: query, schema: {type: boolean}}
        - name: skip_invalid
          in: query
          description: Without it, an invalid line imports nothing.
          schema: {type: boolean}
      requestBody:
        content: {text/plain: {}, text/csv: {}}
      responses:
        "200":
          description: The number of entries, and the error of each skipped line.
          content:
            application/json:
              schema:
                type: object
                required: [changed, unchanged, skipped]
                additionalProperties: false
                properties:
                  changed: {type: integer}
                  unchanged: {type: integer}
                  skipped: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /v1/senders/export:
    get:
      operationId: exportSenders
      summary: The selected entries, in a form that the import reads.
      security: [{token: []}]
      parameters:
        - $ref: "#/components/parameters/Search"
        - $ref: "#/components/parameters/Action"
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/Domain"
        - {name: format, in: query, schema: {enum: [text, csv], default: text}}
      responses:
        "200": {description: The list., content: {text/plain: {}, text/csv: {}}}
        default: {$ref: "#/components/responses/Error"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics, summed over all workers.
      responses:
        "200": {description: The metrics., content: {text/plain: {}}}
  /healthz:
    get:
      operationId: health
      summary: A worker is responding.
      responses:
        "200": {description: Alive., content: {text/plain: {}}}
  /readyz:
    get:
      operationId: readiness
      summary: The model is loaded, the listeners are open, and spamd is not stopping.
      responses:
        "200": {description: Ready., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The token in http.token_file.}
  parameters:
    Search:
      {name: search, in: query, description: "Part of a pattern, user or domain.", schema: {type: string}}
    Action: {name: action, in: query, schema: {enum: [allow, block]}}
    User: {name: user, in: query, description: The scope of one user., schema: {type: string}}
    Domain:
      {name: domain, in: query, description: The scope of a recipient domain., schema: {type: string}}
  schemas:
    SenderEntry:
      description: With neither a user nor a domain, it is for the site.
      type: object
      required: [action, pattern, user, domain, unverified, source, created]
      additionalProperties: false
      properties:
        action: {enum: [allow, block]}
        pattern: {type: string}
        user: {type: [string, "null"]}
        domain: {type: [string, "null"]}
        unverified: {type: boolean}
        source: {enum: [administrator, correction]}
        created: {type: number, description: Seconds since 1970.}
    Texts:
      description: Plain text, such as an SMS or a comment. At most 10 MB in all.
      type: object
      oneOf: [{required: [text]}, {required: [texts]}]
      properties:
        text: {type: string}
        texts: {type: array, maxItems: 1000, items: {type: string}}
    Tokens:
      type: array
      items: {type: array, prefixItems: [{type: string}, {type: [number, "null"]}]}
    Result:
      type: object
      required: [class, probabilities, scores, model]
      additionalProperties: false
      properties:
        class: {type: string, description: "A class, `unsure`, or `unscored`."}
        spam_probability: {type: number, description: "The model's, as in X-Spam-Probability."}
        probabilities: {type: object, additionalProperties: {type: number}}
        scores:
          description: Log scores, unrounded. The log of zero is null.
          type: object
          additionalProperties: {type: [number, "null"]}
        model: {type: string}
        reason:
          description: What decided the class. Absent if it is `unscored`.
          enum: [model, correction, allowed, blocked, correspondent]
        explanation:
          description: The prior, the adjustment and all weights add up to the score.
          type: object
          required: [toward, against, score, prior, tokens, adjustment, correction]
          properties:
            toward: {type: string}
            against: {type: string}
            score: {type: [number, "null"]}
            prior: {type: [number, "null"]}
            adjustment: {type: number, description: "The recipient's, in log odds."}
            correction:
              description: The correction that moved the score, if any.
              type: [object, "null"]
              required: [id, class, user, learned, similarity, weight]
              properties:
                id: {type: integer}
                class: {type: string}
                user: {type: [string, "null"], description: Null for the administrator.}
                learned: {type: number, description: Seconds since 1970.}
                similarity: {type: number, description: From 0 to 1.}
                weight: {type: [number, "null"]}
            sender_match:
              description: The entry or correspondent that set the class, or that failed DKIM.
              type: [object, "null"]
              required: [reason, sender, pattern, scope, dkim]
              properties:
                reason: {enum: [allowed, blocked, correspondent]}
                sender: {type: string, description: The address in From.}
                pattern: {type: string}
                scope: {type: string}
                dkim:
                  description: "`pass`, `fail` or `temperror`. Null if it needs no signature."
                  type: [string, "null"]
            tokens:
              description: A character n-gram's weight is part of its word's.
              type: array
              items:
                type: object
                required: [token, weight]
                properties: {token: {type: string}, weight: {type: [number, "null"]}}
  responses:
    Summary:
      description: The number of messages, by kind of change.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              added: {type: integer}
              relabelled: {type: integer}
              reinforced: {type: integer, description: "Known from `train`, now also a correction."}
              known: {type: integer}
              forgotten: {type: integer}
              still_labelled: {type: integer, description: "Forgotten, but kept under another label."}
              unknown: {type: integer, description: Not in the store.}
              dropped: {type: integer, description: Old samples dropped by the size cap.}
    Error:
      description: >
        400 bad input, 401 no token, 403 not in the allow list or a suspended user, 404, 405,
        413 too large, 415 compressed, 429 over a user's daily limit, 500, 503 try again later,
        507 no disk space.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            additionalProperties: false
            properties:
              error: {type: string, description: The cause.}
