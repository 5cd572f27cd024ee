import { InvalidArgumentError } from 'commander'

export function parsePositiveInteger(text) {
  if (!/^[1-9]\d{0,8}$/.test(text.trim()))
    throw new InvalidArgumentError(`Expected an integer from 1 to 999999999, got "${text}".`)
  return Number(text)
}

export function parsePositiveNumber(text) {
  if (!(Number(text) > 0 && Number(text) < Infinity))
    throw new InvalidArgumentError(`Expected a number above 0, got "${text}".`)
  return Number(text)
}
