import { asError } from '@chainmesh/core'

/** Reports an exception from the user's listener or pool. Neither the publisher nor the subscriber has a logger. */
export function emitWarning(error: unknown): void {
  process.emitWarning(asError(error))
}
