import { keyOf } from '@chainmesh/core'
import { ValidationQueue } from '@chainmesh/intake/internal'
import type { RelayInit } from '../types.js'
import type { Verdict } from '@chainmesh/core'
import type { Arrival } from '@chainmesh/intake'

/** The validation queue of a chain's own messages. */
export class MessageQueue extends ValidationQueue {
  /** Validates a message for this node alone. It is not deduplicated, buffered if `early`, or emitted as `accepted`. */
  async validateDirect({ id, item, source }: Arrival, validate: RelayInit['validate']): Promise<Verdict> {
    const input = { item, source, key: keyOf(id) }
    const port = { validate: () => validate([item], [source]) }
    return this.validator.precheck(input) ?? (await this.validator.validate([input], port))[0]!
  }
}
