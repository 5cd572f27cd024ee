/** Returns the entry of `knownNames` most similar to `name`, which must use the same letter case and separators. */
export async function findNearestName(name: string, knownNames: Iterable<string>): Promise<string> {
  const { closest } = await import('fastest-levenshtein')
  const names = [...knownNames]
  // A truncated name has a large edit distance from the intended one, so names that contain it are preferred.
  const longerNames = names.filter(knownName => knownName.includes(name))
  return closest(name, longerNames.length > 0 ? longerNames : names)
}
