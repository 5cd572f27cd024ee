/** True for a promise of any library or realm. */
export function isThenable<Value>(value: Value | PromiseLike<Value>): value is PromiseLike<Value> {
  return typeof (value as PromiseLike<Value> | undefined)?.then === 'function'
}

/** Like `then`, but synchronous if `value` is not a promise. */
export function mapResult<Value, Result>(
  value: Value | Promise<Value>,
  map: (value: Value) => Result | Promise<Result>
): Result | Promise<Result> {
  return isThenable(value) ? Promise.resolve(value).then(map) : map(value)
}
