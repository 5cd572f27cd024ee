import { ChainmeshError } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import type { Clock, MaybePromise } from '@chainmesh/core'

/** Far above the latency of a loaded database. The pool runs one operation at a time, so one hung call would stop it. */
const RULE_TIMEOUT_MS = 30_000

/** Returns `result`, or a promise that rejects with `TIMEOUT` unless `result` settles in time. */
export function limitRuleTime<Value>(clock: Clock, ruleName: string, result: MaybePromise<Value>): MaybePromise<Value> {
  if (!isThenable(result)) return result
  const { promise, resolve, reject } = Promise.withResolvers<Value>()
  const cancelTimer = clock.after(RULE_TIMEOUT_MS, () => {
    reject(new ChainmeshError('TIMEOUT', `${ruleName} did not settle within ${RULE_TIMEOUT_MS} ms`))
  })
  result.then(resolve, reject)
  return promise.finally(cancelTimer)
}
