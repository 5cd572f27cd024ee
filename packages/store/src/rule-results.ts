import { ChainmeshError } from '@chainmesh/core'
import type { Verdict } from '@chainmesh/core'

/**
 * Throws `BAD_RULES` if a synchronous rule returned a promise. That is a bug in the rules, not a verdict on the input.
 */
export function requireSynchronous<Result>(ruleName: string, result: Result): Result {
  if (!(result instanceof Promise)) return result
  // The promise is never awaited, so its rejection would crash the process.
  result.catch(() => {})
  throw new ChainmeshError('BAD_RULES', `${ruleName} must be synchronous`)
}

/**
 * Returns the rule's verdict, or `undefined` if the input passed. Any other result, such as `false`, throws
 * `BAD_RULES`.
 */
export function parseRuleResult<RuleVerdict extends Verdict>(
  ruleName: string,
  result: RuleVerdict | undefined | void,
  outcomes: ReadonlyArray<RuleVerdict['outcome']>
): RuleVerdict | undefined {
  if (result === undefined) return undefined
  if (outcomes.includes(requireSynchronous(ruleName, result)?.outcome)) return result
  throw new ChainmeshError(
    'BAD_RULES',
    `${ruleName} must return undefined to pass, or a verdict with the outcome ${outcomes.join(' or ')}`
  )
}
