/**
 * Returns a plain copy of `options`, safe to spread and destructure. It includes the getters and methods that a class
 * instance inherits, and binds functions to `options`. A non-object is returned unchanged.
 */
export function toPlainOptions<Options>(options: Options): Options {
  if (typeof options !== 'object' || options === null) return options
  const optionsCopy = {}
  let prototype: object = options
  do {
    for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      if (name === 'constructor' || Object.hasOwn(optionsCopy, name)) continue
      const readOption = (): unknown => {
        const value: unknown = Reflect.get(options, name)
        return typeof value === 'function' ? value.bind(options) : value
      }
      // A getter runs only when its option is read, as the class may have other getters that are not options.
      Object.defineProperty(optionsCopy, name, {
        enumerable: true,
        ...(descriptor.get ? { get: readOption } : { value: readOption() })
      })
    }
    prototype = Object.getPrototypeOf(prototype)
    // The walk ends before `Object.prototype`, of this realm or another.
  } while (prototype !== null && !Object.hasOwn(prototype, 'isPrototypeOf'))
  return optionsCopy as Options
}
