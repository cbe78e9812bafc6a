import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** A ref for an element, and that element's size: zero until it is laid out. */
export function useSize<Kind extends HTMLElement = HTMLDivElement>() {
  const ref = useRef<Kind>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current as Kind;
    const measure = () => setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return { ref, ...size };
}
